//! Tables that were made for another relay, and what their columns mean.

mod columns;
mod libraries;
mod times;
