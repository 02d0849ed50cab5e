//! Settings whose value is one of a few words.

/// Defines an enum whose variants are spelt the same in settings and in the state table.
macro_rules! keywords {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum $name { $($variant),+ }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(word: &str) -> $crate::Result<Self> {
                match word {
                    $($word => Ok(Self::$variant),)+
                    _ => Err($crate::Error::config(format!("{word:?} is not one of its values"))
                        .with_help($crate::error::suggest(word, [$($word),+]))),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$variant => $word),+ })
            }
        }
    };
}
pub(crate) use keywords;

keywords!(Mode { Poll = "poll", Tail = "tail" });
keywords!(
    /// What a first start does with the rows that are there.
    Start { All = "all", Now = "now" }
);
keywords!(
    /// What becomes of a row once its event is durable.
    OnSent { Mark = "mark", Delete = "delete", Keep = "keep" }
);
keywords!(
    /// What becomes of a rejected event: it is parked with its key's later events behind it, it is
    /// parked and they go on, or the route stops.
    OnReject { Park = "park", Pass = "pass", Stop = "stop" }
);
keywords!(Switch { On = "true", Off = "false" });
