//! A Debezium connector's file, given as CONFIG.

use std::path::Path;

use postroom_debezium::{Properties, VERSION_OPTION};

use crate::args::RouteArgs;
use crate::config_file::read_text;
use crate::failure::Failure;

/// The config file and its options, with the worker's, if it is a connector's.
pub(crate) fn read(args: &RouteArgs) -> Result<Option<(&Path, Properties)>, Failure> {
    let read_file = |path: &Path| read_text(path).map_err(|failure| failure.within(path.display()));
    let path = args.config.as_deref().filter(|path| path.exists());
    let file = path.map(|path| read_file(path).map(|text| (path, text))).transpose()?;
    let worker = args.capturing.worker_config.as_deref();
    let version = args.capturing.debezium_version.as_ref();
    let Some((path, text)) = file.filter(|(path, text)| is_of_connector(path, text)) else {
        let flag = worker.map(|_| "--worker-config").or(version.map(|_| "--debezium-version"));
        if let Some(flag) = flag.filter(|_| path.is_some() == args.config.is_some()) {
            return Err(Failure::usage(
                format!("{flag} is only for a connector's file"),
                "give that file as CONFIG, or leave the flag out",
            ));
        }
        return Ok(None);
    };
    let worker = worker.map(read_file).transpose()?;
    let properties = postroom_debezium::read_config(&text, worker.as_deref());
    let mut properties = properties.map_err(|error| Failure::from(error).within(path.display()))?;
    if args.settings().iter().any(|(key, _)| *key == "from") {
        drop_connection(&mut properties);
    }
    properties.extend(version.map(|version| (VERSION_OPTION.to_owned(), version.clone())));
    Ok(Some((path, properties)))
}

/// Before placeholders are resolved, since what they name may exist only in production.
fn drop_connection(properties: &mut Properties) {
    for name in ["hostname", "port", "user", "password", "dbname"] {
        properties.shift_remove(&format!("database.{name}"));
    }
    for name in ["sslmode", "sslrootcert", "sslcert", "sslkey"] {
        if properties.shift_remove(&format!("database.{name}")).is_some() {
            tracing::warn!("--from replaces database.{name} too: give {name} in the URL");
        }
    }
    let known = properties.len();
    properties.retain(|name, _| !name.starts_with("database.ssl."));
    if properties.len() < known {
        tracing::warn!(
            "--from replaces database.ssl.* too: give ssl-mode and its files in the URL"
        );
    }
}

fn is_of_connector(path: &Path, text: &str) -> bool {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("toml") => false,
        Some("json" | "properties" | "yaml" | "yml") => true,
        _ => text.contains("io.debezium") && !text.contains("[routes"),
    }
}
