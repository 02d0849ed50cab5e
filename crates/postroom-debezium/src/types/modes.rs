//! Reading the `*.handling.mode` options and their kin.

use super::time::Unit;
use super::{Binary, Decimals, Modes, Times};
use crate::config::Scope;
use crate::error::Result;

impl Modes {
    pub(crate) fn read(options: &Scope<'_>, has_binlog: bool) -> Result<Self> {
        let postgres = options.only_if(!has_binlog);
        let decimals = [
            ("precise", Decimals::Precise),
            ("double", Decimals::Double),
            ("string", Decimals::Text),
        ];
        let times = [
            ("adaptive", Times::Adaptive),
            ("adaptive_time_microseconds", Times::AdaptiveWithMicroTime),
            ("connect", Times::Always(Unit::Connect)),
            ("isostring", Times::Always(Unit::Iso)),
            ("microseconds", Times::Always(Unit::Micro)),
            ("nanoseconds", Times::Always(Unit::Nano)),
        ];
        let binary = [
            ("bytes", Binary::Bytes),
            ("base64", Binary::Base64),
            ("base64-url-safe", Binary::Base64UrlSafe),
            ("hex", Binary::Hex),
        ];
        let option = "unavailable.value.placeholder";
        let placeholder = options.raw(option).unwrap_or("__debezium_unavailable_value");
        let placeholder = match placeholder.strip_prefix("hex:") {
            Some(digits) => hex::decode(digits).map_err(|why| options.invalid(option, why))?,
            None => placeholder.into(),
        };
        Ok(Self {
            decimals: options.first_or("decimal.handling.mode", &decimals)?,
            // A binlog's connectors lack the first.
            times: options.first_or("time.precision.mode", &times[usize::from(has_binlog)..])?,
            intervals_as_text: postgres
                .first_or("interval.handling.mode", &[("numeric", false), ("string", true)])?,
            hstore_as_map: postgres
                .first_or("hstore.handling.mode", &[("json", false), ("map", true)])?,
            binary: options.first_or("binary.handling.mode", &binary)?,
            includes_unknown: postgres.flag("include.unknown.datatypes", false)?,
            placeholder: placeholder.into(),
        })
    }
}
