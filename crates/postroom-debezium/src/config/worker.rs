//! What a connector takes from the properties of its Connect worker.

use super::Properties;

/// The providers that placeholders can name, by the end of their class's name.
const PROVIDERS: [(&str, &str); 3] = [
    ("EnvVarConfigProvider", "env"),
    ("FileConfigProvider", "file"),
    ("DirectoryConfigProvider", "dir"),
];

/// Where a binlog's connector has its position. PostgreSQL's has a slot.
const OFFSETS: [&str; 3] =
    ["offset.storage.topic", "offset.storage.file.filename", "bootstrap.servers"];

/// The connector's own options win.
pub(super) fn merge(connector: &mut Properties, worker: &Properties) {
    let producers =
        worker.iter().filter_map(|(name, value)| Some((name.strip_prefix("producer.")?, value)));
    // Connect keeps these for its own clients, but the same brokers ask the same of a producer.
    let shared = worker.iter().map(|(name, value)| (name.as_str(), value)).filter(|(name, _)| {
        ["bootstrap.servers", "security.protocol", "sasl.", "ssl."]
            .iter()
            .any(|start| name.starts_with(start))
    });
    for (name, value) in producers.chain(shared) {
        connector.entry(format!("producer.override.{name}")).or_insert_with(|| value.clone());
    }
    let class = connector.get("connector.class");
    let has_binlog = class.is_some_and(|class| super::binlog::flavor_of(class).is_some());
    for (name, value) in worker {
        let converter = ["key.converter", "value.converter", "header.converter"]
            .into_iter()
            .find(|c| name.starts_with(c));
        if converter.is_some_and(|converter| !connector.contains_key(converter))
            || name == "topic.creation.enable"
            || has_binlog && OFFSETS.contains(&name.as_str())
        {
            connector.insert(format!("worker.{name}"), value.clone());
        }
    }
    for (name, class) in worker {
        let alias =
            name.strip_prefix("config.providers.").and_then(|name| name.strip_suffix(".class"));
        let provider = PROVIDERS.iter().find(|(end, _)| class.trim().ends_with(end));
        if let (Some(alias), Some((_, provider))) = (alias, provider) {
            for value in connector.values_mut() {
                *value = value.replace(&format!("${{{alias}:"), &format!("${{{provider}:"));
            }
        }
    }
}
