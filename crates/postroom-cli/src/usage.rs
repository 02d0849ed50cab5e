//! Mistakes on the command line, reported without any password that strayed into them.

use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};

pub(crate) fn report(mut error: clap::Error) -> ExitCode {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidSubcommand, ContextKind::InvalidValue]
    {
        if matches!(error.get(kind), Some(ContextValue::String(text)) if !text.starts_with("--") && may_be_secret(text))
        {
            error.insert(
                kind,
                ContextValue::String("(not shown, as it may hold a password)".to_owned()),
            );
            error.remove(ContextKind::Suggested);
        }
    }
    _ = error.print();
    ExitCode::from(if error.use_stderr() { 2 } else { 0 })
}

pub(crate) fn may_be_secret(argument: &str) -> bool {
    argument.contains([':', '=', '@'])
}
