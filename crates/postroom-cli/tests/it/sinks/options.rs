//! Bad URLs and options, which are refused before anything is connected to.

use anyhow::Result;
use testkit::{PASSWORD, free_port};

use crate::fixture::postroom;

#[tokio::test]
async fn each_is_named_with_its_fix_and_without_its_value() -> Result<()> {
    let server = format!("127.0.0.1:{}", free_port()?);
    for (url, option, words) in [
        ("nats://u:SECRET/@SERVER", None, "percent-encoded"),
        ("nats://SERVER/subject", None, "malformed"),
        ("nats://SERVER", Some("creds=SECRET"), "`creds`"),
        ("nats://SERVER", Some("nkey=SECRET"), "`nkey`"),
        ("nats://SERVER", Some("tls.ca=SECRET"), "tls://"),
        ("amqp://u:SECRET@SERVER", Some("exchnage=a"), "did you mean `exchange`?"),
        ("amqp://SECRET@SERVER", None, "USER:PASSWORD"),
        ("amqps://SERVER", Some("tls.ca=SECRET"), "`tls.ca`"),
        ("amqps://SERVER", Some("tls.key=SECRET"), "go together"),
        ("redis://:SECRET@SERVER/zero", None, "DATABASE"),
        ("redis://SERVER?maxlen=0", None, "`maxlen`"),
        ("redis://SERVER", Some("timeout=SECRET"), "30s"),
        ("http://u:SECRET@", None, "malformed"),
        ("http://SERVER", Some("secret=SECRET"), "whsec_"),
        ("http://SERVER", Some("header.X=SECRET\r\nY: z"), "one line"),
        ("http://SERVER", Some("header.Webhook-Id=SECRET"), "sets this header itself"),
        ("http://SERVER", Some("concurrency=0"), "from 1 to 512"),
    ] {
        let fill = |text: &str| text.replace("SECRET", PASSWORD).replace("SERVER", &server);
        let run = postroom("run --from sqlite://absent.db").flag("--to", fill(url));
        let run = option.iter().fold(run, |run, option| run.flag("--to-option", fill(option)));
        run.exits(2).await?.explains(&[words])?;
    }
    Ok(())
}
