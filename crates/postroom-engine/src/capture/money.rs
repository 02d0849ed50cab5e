//! `money` is a whole number whose point the locale places. It is read in the C locale, which has two
//! digits after it, so the point is moved to where the database has it.

use postroom_model::{Event, Type, TypeKind, Value};

use super::shape::rows_mut;

pub(super) const USUAL_DIGITS: usize = 2;
const MONEY_OID: u32 = 790;

fn is_money(data_type: &Type) -> bool {
    match &data_type.kind {
        TypeKind::Array { element: inner } | TypeKind::Domain { base: inner, .. } => {
            is_money(inner)
        }
        TypeKind::Base | TypeKind::Enum { .. } => data_type.oid == MONEY_OID,
        TypeKind::MySql(_) => false,
    }
}

/// `None` if it has nothing to change.
pub(super) fn rescaled(event: &Event, digits: usize) -> Option<Event> {
    let (Event::Read { table, .. } | Event::Change { table, .. }) = event else { return None };
    if digits == USUAL_DIGITS || !table.columns.iter().any(|column| is_money(&column.data_type)) {
        return None;
    }
    let mut event = event.clone();
    for (value, column) in rows_mut(&mut event).flat_map(|row| row.iter_mut().zip(&table.columns)) {
        if let Some(text) = value.as_str().filter(|_| is_money(&column.data_type)) {
            *value = Value::Text(rescale(text, digits).into());
        }
    }
    Some(event)
}

/// Each amount in a value or an array is like `$1,234.56`.
fn rescale(text: &str, digits: usize) -> String {
    let mut parts = text.split('$');
    let mut rescaled = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let end = part.find('.').map_or(0, |point| point + 1 + USUAL_DIGITS);
        let (amount, rest) = part.split_at_checked(end).unwrap_or((part, ""));
        let units = amount.replace([',', '.'], "");
        let units = format!("{:0>1$}", units.trim_start_matches('0'), digits + 1);
        let (whole, fraction) = units.split_at(units.len() - digits);
        rescaled += &format!("${whole}{}{fraction}{rest}", if digits > 0 { "." } else { "" });
    }
    rescaled
}

#[cfg(test)]
mod tests {
    use super::rescale;

    #[test]
    fn the_point_goes_where_the_locale_has_it() {
        assert_eq!(rescale("$15.00", 0), "$1500");
        assert_eq!(rescale(r#"{-$0.05,NULL,"$1,234.56"}"#, 3), r#"{-$0.005,NULL,"$123.456"}"#);
        assert_eq!(rescale("$0.00", 0), "$0");
    }
}
