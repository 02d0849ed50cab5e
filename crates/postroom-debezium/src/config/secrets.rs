//! Which values must not be printed. A doubtful one counts as a secret.

/// Parts of the names of secrets, with `.` for any of `.`, `-` and `_`.
const WORDS: &str = "password passwd pwd passphrase secret token credential authorization \
    jaas.config user.info keystore.key key.pem apikey api.key accesskey access.key accountkey \
    account.key privatekey private.key";

/// Whether the value of this option must not be printed, whatever it is.
pub fn is_secret(option: &str) -> bool {
    let option = normalised(option);
    WORDS.split_whitespace().any(|word| option.contains(word))
}

/// Whether this value has a secret in it, as a URL or a connection string may, whatever its option.
pub fn holds_secret(value: &str) -> bool {
    let value = normalised(value);
    let is_assigned = |word: &str| {
        value.split(word).skip(1).any(|after| {
            let mut starts = ["=", "\":", "%3d"].iter();
            starts.any(|start| after.trim_start().starts_with(start)) || after.starts_with(" '")
        })
    };
    // Before an `@`, only a database's user is known to be no token.
    let has_credentials =
        value.rsplit_once('@').is_some_and(|(before, _)| match before.split_once("://") {
            Some((scheme, user)) => {
                user.contains(':')
                    || !["postgres", "mysql", "mariadb"].iter().any(|s| scheme.contains(s))
            }
            None => before.contains([':', '/']) && !before.contains(' '),
        });
    let is_signed_url = value.starts_with("http") && value.contains("://") && value.contains('?');
    WORDS.split_whitespace().any(is_assigned)
        || has_credentials
        || is_signed_url
        || value.contains("private key.....")
}

fn normalised(text: &str) -> String {
    text.to_ascii_lowercase().replace(['-', '_'], ".")
}

#[cfg(test)]
mod tests {
    use super::holds_secret;

    #[test]
    fn a_secret_is_found_in_any_usual_form_of_value() {
        for value in [
            "postgres://me:x@h/db",
            "https://x@registry",
            "https://bucket/file?sig=x",
            "me:x@host:9092",
            "jdbc:postgresql://h/db?user=me&password=x",
            "jdbc:sqlserver://h;PWD=x",
            "jdbc:oracle:thin:me/x@h",
            "host=h password = x",
            "Endpoint=sb://h;SharedAccessKey=x",
            "SELECT dblink('h password=x')",
            "ALTER ROLE me PASSWORD 'x'",
            r#"{"api_key": "x"}"#,
            "-----BEGIN PRIVATE KEY-----",
        ] {
            assert!(holds_secret(value), "{value}");
        }
        for value in
            ["postgres://me@h/db", "http://registry:8081", "public.users.password", "me@corp"]
        {
            assert!(!holds_secret(value), "{value}");
        }
    }
}
