//! Statements that were picked for their traps.

use anyhow::{Result, ensure};
use postroom_mysql_ddl::Change;

use crate::follower::Follower;
use crate::{CHOSEN, RECORDED, statements};

/// Every statement must be understood, unless it starts with `unclear:`.
async fn follow(script: &str) -> Result<()> {
    let mut follower = Follower::new().await?;
    let [own, other] =
        if follower.is_mariadb() { ["mariadb: ", "mysql: "] } else { ["mysql: ", "mariadb: "] };
    let mut failures = Vec::new();
    for statement in statements(script).iter().filter(|statement| !statement.starts_with(other)) {
        let statement = statement.trim_start_matches(own);
        let step = async {
            let events = follower.run(statement.trim_start_matches("unclear: ")).await??;
            follower.check(&events).await?;
            let unclear =
                events.iter().find(|event| matches!(event.change, Change::NotUnderstood(_)));
            ensure!(unclear.is_some() == statement.starts_with("unclear: "), "{unclear:?}");
            Ok(())
        };
        if let Err(error) = step.await {
            failures.push(format!("{statement:.200}\n  => {error:#}"));
            follower.start_from_catalog().await?;
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    ensure!(follower.table_maps_compared > 0);
    Ok(())
}

#[tokio::test]
async fn chosen_statements_give_the_servers_definitions() -> Result<()> {
    follow(CHOSEN).await
}

#[tokio::test]
async fn the_recorded_cases_give_the_servers_definitions() -> Result<()> {
    follow(RECORDED).await
}
