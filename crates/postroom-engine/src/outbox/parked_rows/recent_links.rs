//! The links of the parked rows above a poll's floor. A poll that is told of those few needn't join the
//! parked table, which takes longer to plan than the rest of it, or may be in another database.

use crate::store::RowLink;

#[derive(Default)]
pub(super) enum RecentLinks {
    #[default]
    Unknown,
    /// There are too many above this number to be worth listing.
    TooMany(i64),
    /// All of those above this number, and perhaps others.
    Above(i64, Vec<RowLink>),
}

impl RecentLinks {
    /// Returns whether the list begins anew, and so has to be told of the links that there are.
    pub(super) fn move_to(&mut self, bottom: i64) -> bool {
        match self {
            Self::TooMany(number) if *number == bottom => false,
            Self::Above(number, _) if *number <= bottom => {
                *number = bottom;
                false
            }
            _ => {
                *self = Self::Above(bottom, Vec::new());
                true
            }
        }
    }

    pub(super) fn add(&mut self, new: impl IntoIterator<Item = RowLink>) {
        if let Self::Above(_, links) = self {
            links.extend(new);
        }
    }

    /// `None` if there are more than `most`.
    pub(super) fn list(&mut self, most: usize) -> Option<Vec<RowLink>> {
        let Self::Above(bottom, links) = self else { return None };
        links.retain(|link| link.handle.parse::<i64>().is_ok_and(|number| number > *bottom));
        if links.len() <= most {
            return Some(links.clone());
        }
        *self = Self::TooMany(*bottom);
        None
    }
}
