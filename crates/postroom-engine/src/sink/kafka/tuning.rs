//! The settings of postroom's own topics, where a cluster's policy refuses some of them.

use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};

type Setting<'s> = (&'s str, &'s str);

/// The others only keep a topic short.
const ESSENTIAL: [&str; 2] = ["cleanup.policy", "max.message.bytes"];
/// Confluent Cloud takes no less than 50 MiB.
const USUAL_SEGMENT_BYTES: &str = "67108864";

pub(super) fn with_usual_segments<'s>(settings: &[Setting<'s>]) -> Vec<Setting<'s>> {
    let usual = |&(name, value): &Setting<'s>| {
        (name, if name == "segment.bytes" { USUAL_SEGMENT_BYTES } else { value })
    };
    settings.iter().map(usual).collect()
}

/// Makes `request` with less and less tuning, for as long as the cluster objects to its settings.
pub(super) fn within_policy(
    settings: &[Setting<'_>],
    mut request: impl FnMut(&[Setting<'_>]) -> KafkaResult<Option<Code>>,
) -> KafkaResult<Option<Code>> {
    let essential = settings.iter().copied().filter(|(name, _)| ESSENTIAL.contains(name));
    let mut choices = vec![settings.to_vec(), with_usual_segments(settings), essential.collect()];
    choices.dedup();
    let mut objection = None;
    for choice in choices {
        objection = request(&choice)?;
        if !matches!(objection, Some(Code::PolicyViolation | Code::InvalidConfig)) {
            break;
        }
    }
    Ok(objection)
}

#[cfg(test)]
mod tests {
    use super::super::checkpoints::TOPIC_SETTINGS;
    use super::*;

    /// The names in the request that a cluster with this policy takes.
    fn taken_under(allows: fn(&Setting<'_>) -> bool) -> Option<Vec<String>> {
        let mut names = Vec::new();
        let objection = within_policy(&TOPIC_SETTINGS, |settings| {
            names = settings.iter().map(|(name, _)| name.to_string()).collect();
            Ok((!settings.iter().all(allows)).then_some(Code::PolicyViolation))
        });
        objection.unwrap().is_none().then_some(names)
    }

    #[test]
    fn a_policy_costs_a_topic_its_tuning_but_never_its_compaction() {
        let large_segments = |(name, value): &Setting<'_>| {
            *name != "segment.bytes" || value.parse::<u64>().unwrap() >= 50 << 20
        };
        assert_eq!(taken_under(large_segments).unwrap().len(), TOPIC_SETTINGS.len());
        assert_eq!(taken_under(|(name, _)| *name != "segment.ms").unwrap(), ESSENTIAL);
        assert_eq!(taken_under(|(_, value)| *value != "compact"), None);
    }
}
