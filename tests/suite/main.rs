//! One binary for all that users see, which keeps the build quick.

// Expansions must raise no warning in a strict crate.
#![warn(clippy::pedantic)]

mod compile_errors;
mod expiry;
mod functions;
mod keys_and_values;
mod memory;
mod one_load;
mod processes;
mod races;
mod redis_tier;
mod settings;
mod shop;
mod spring;
