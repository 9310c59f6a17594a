//! One binary for all that users see, which keeps the build quick.

// Expansions must raise no warning in a strict crate.
#![warn(clippy::pedantic)]

mod batches;
mod bloom;
mod compile_errors;
mod deployments;
mod expiry;
mod functions;
mod histories;
mod keys_and_values;
mod large_values;
mod memory;
mod near_copies;
mod observing;
mod old_values;
mod one_load;
mod outages;
mod outbox;
mod processes;
mod races;
mod rate_limits;
mod redis_tier;
mod scopes;
mod settings;
mod settings_files;
mod shop;
mod spring;
mod tags;
mod warm;
