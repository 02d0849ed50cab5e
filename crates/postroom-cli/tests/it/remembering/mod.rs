//! A route records what it relies on. When that changes, it goes on rightly or is refused.

/// Makes a test `NAME::kind` of `async fn NAME(Kind)` for each kind of route that is listed.
macro_rules! with_kinds {
    ($test:ident: $($name:ident $kind:ident),+) => {
        mod $test {
            $(
                #[tokio::test]
                async fn $name() -> anyhow::Result<()> {
                    super::$test($crate::remembering::origin::Kind::$kind).await
                }
            )+
        }
    };
}

mod agreement;
mod captures;
mod consumers;
mod destinations;
mod dump;
mod layout;
mod lost_state;
mod origin;
mod renames;
mod route;
mod setups;
mod state;
mod stories;
