//! Nothing that postroom does may block or break the application.

mod application;
mod generated;
mod routes;
mod set_up;
mod standby;
