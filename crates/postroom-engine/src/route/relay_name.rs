//! A relay's name, as others see it in the leases.

use std::fs;
use std::path::Path;

use sha2::{Digest, Sha256};

/// `HOST/PID/PLACE/RANDOM`. Relays with the same place see the same process ids.
pub(super) fn new_name() -> String {
    let host = whoami::hostname().unwrap_or_else(|_| "host".to_owned());
    let random = uuid::Uuid::new_v4().simple().to_string();
    format!("{}/{}/{}/{random:.12}", host, std::process::id(), place().unwrap_or_default())
}

/// Whether a relay was on this machine and has ended. One that is restarted after a crash then needn't
/// wait for its own old lease. Being wrong would cost repeats at worst.
pub(super) fn has_ended(name: &str) -> bool {
    let [_, its_place, pid, ..] = name.rsplit('/').collect::<Vec<_>>()[..] else { return false };
    place().is_some_and(|place| place == its_place) && !Path::new("/proc").join(pid).exists()
}

/// `None` where processes can't be seen, as on other systems than Linux, or under `hidepid`.
fn place() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::read_link("/proc/self/ns/pid").ok()?;
    let hash = Sha256::digest(format!("{boot}{}", namespace.display()));
    Path::new("/proc/1").exists().then(|| hex::encode(&hash[..6]))
}
