//! The parameters of MySQL's drivers, so that an application's URL works as it is.

/// These tune a driver's own pool, caches and types. Like all names here, they are [`plain`].
const IGNORED: &str = "allowmultiqueries allowpublickeyretrieval autoreconnect cacheprepstmts \
    characterencoding charactersetresults charset collation connectionlimit connectiontimezone \
    connecttimeout createdatabaseifnotexist encoding interpolateparams loc multistatements parsetime \
    permitmysqlscheme pool pooltimeout prepstmtcachesize prepstmtcachesqllimit readtimeout reconnect \
    rewritebatchedstatements servertimezone serverversion sockettimeout statementcachecapacity \
    tcpkeepalive timeout timezone tinyint1isbit usejdbccomplianttimezoneshift uselegacydatetimecode \
    useserverprepstmts useunicode writetimeout zerodatetimebehavior";

/// What a parameter asks of TLS, from the least to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Demand {
    Nothing,
    Disabled,
    Required,
    VerifyCa,
    /// With the system's roots, unless `ssl-ca` is given.
    VerifyIdentity,
}

impl Demand {
    pub(super) fn ssl_mode(self) -> Option<&'static str> {
        match self {
            Self::Nothing => None,
            Self::Disabled => Some("DISABLED"),
            Self::Required => Some("REQUIRED"),
            Self::VerifyCa => Some("VERIFY_CA"),
            Self::VerifyIdentity => Some("VERIFY_IDENTITY"),
        }
    }
}

/// Drivers spell one name as `ssl-ca`, `ssl_ca` and `sslCa`.
pub(super) fn plain(name: &str) -> String {
    match &*name.to_ascii_lowercase().replace(['-', '_'], "") {
        "unixsocket" | "socketpath" | "localsocket" => "socket".to_owned(),
        "username" => "user".to_owned(),
        name => name.to_owned(),
    }
}

/// `None` if the parameter, or its value, is unknown.
pub(super) fn demand(name: &str, value: &str, is_mariadbs: bool) -> Option<Demand> {
    let value = value.to_ascii_lowercase().replace(' ', "");
    let value = match &*value {
        "1" | r#"{"rejectunauthorized":true}"# => "true",
        "0" => "false",
        r#"{"rejectunauthorized":false}"# => "skip-verify",
        other => other,
    };
    Some(match (name, value) {
        ("ssl" | "tls" | "usessl", "false") | ("ssldisabled", "true") => Demand::Disabled,
        ("ssl" | "tls" | "sslverifyidentity", "true") | ("sslaccept", "strict") => {
            Demand::VerifyIdentity
        }
        ("usessl", "true") if is_mariadbs => Demand::VerifyIdentity,
        ("sslverifycert" | "verifyservercertificate", "true") => Demand::VerifyCa,
        ("usessl" | "requiressl", "true") | ("ssl" | "tls", "skip-verify") => Demand::Required,
        ("tls", "preferred") | ("sslaccept", "accept_invalid_certs") => Demand::Nothing,
        ("requiressl" | "ssldisabled" | "sslverifycert" | "sslverifyidentity", "false")
        | ("verifyservercertificate", "false") => Demand::Nothing,
        _ if IGNORED.split_whitespace().any(|ignored| ignored == name) => Demand::Nothing,
        _ => return None,
    })
}

/// MariaDB's connector for Java has its own names for the modes.
pub(super) fn ssl_mode(given: &str) -> String {
    match &*given.to_ascii_uppercase().replace('-', "_") {
        "DISABLE" => "DISABLED",
        "TRUST" => "REQUIRED",
        "VERIFY_FULL" => "VERIFY_IDENTITY",
        mode => mode,
    }
    .to_owned()
}
