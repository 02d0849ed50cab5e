//! `topic.creation.*`: how missing topics are to be created.

use super::Scope;
use crate::error::Result;
use crate::java::{Pattern, split_patterns};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TopicCreation {
    /// -1 leaves it to the broker.
    pub partitions: i32,
    /// -1 leaves it to the broker.
    pub replication_factor: i32,
    /// Such as `cleanup.policy`.
    pub configs: Vec<(String, String)>,
    /// `topic.creation.groups`, in order.
    pub(crate) groups: Vec<Group>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Group {
    include: Vec<Pattern>,
    exclude: Vec<Pattern>,
    creation: TopicCreation,
}

impl TopicCreation {
    /// The settings of the first group that has this topic. They replace the default group's.
    pub fn of_group(&self, topic: &str) -> Option<&Self> {
        let matches = |patterns| Pattern::any_matches(patterns, topic) == Ok(true);
        let group =
            self.groups.iter().find(|group| matches(&group.include) && !matches(&group.exclude));
        group.map(|group| &group.creation)
    }

    pub(super) fn read(all: &Scope<'_>) -> Result<Option<Self>> {
        let is_enabled = all.flag("worker.topic.creation.enable", true)?;
        let options = all.scope("topic.creation");
        let brokers = Self { partitions: -1, replication_factor: -1, ..Self::default() };
        let mut default = brokers.overridden(&options.scope("default"))?;
        for name in options.list("groups").into_iter().filter(|name| *name != "default") {
            let options = options.scope(name);
            let patterns = |option| {
                let patterns = split_patterns(options.get(option).unwrap_or_default()).into_iter();
                let patterns = patterns.map(Pattern::new).collect::<Result<_, _>>();
                patterns.map_err(|why| options.invalid(option, why))
            };
            let (include, exclude) = (patterns("include")?, patterns("exclude")?);
            default.groups.push(Group {
                include,
                exclude,
                creation: default.overridden(&options)?,
            });
        }
        let is_asked_for = !default.groups.is_empty() || !options.under("default.").is_empty();
        Ok((is_enabled && is_asked_for).then_some(default))
    }

    /// As in Connect, a group inherits the two numbers and no other setting.
    fn overridden(&self, options: &Scope<'_>) -> Result<Self> {
        let count = |option: &str, inherited: i32| match options.number(option)? {
            Some(count @ (-1 | 1..)) => Ok(count),
            Some(_) => {
                Err(options.invalid(option, "it must be 1 or more, or -1 for the broker's default"))
            }
            None => Ok(inherited),
        };
        let mut configs = options.under("");
        configs.retain(|(name, _)| {
            !["partitions", "replication.factor", "include", "exclude"].contains(name)
        });
        Ok(Self {
            partitions: count("partitions", self.partitions)?,
            replication_factor: count("replication.factor", self.replication_factor)?,
            configs: configs.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            groups: Vec::new(),
        })
    }
}
