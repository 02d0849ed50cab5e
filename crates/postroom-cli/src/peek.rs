//! `postroom peek`.

use std::process::ExitCode;

use crate::args::PeekArgs;
use crate::failure::Failure;
use crate::routes;

pub(crate) async fn print(args: PeekArgs) -> Result<ExitCode, Failure> {
    for route in routes::load(&args.route)? {
        for route in crate::tenants::of(&route).await? {
            route.peek(args.limit, &mut std::io::stdout()).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
