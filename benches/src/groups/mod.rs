//! What is measured. Each group runs in a process of its own.

mod build;
mod cluster;
mod defences;
mod hits;
mod memory;
mod mix;
mod near;
mod outage;
mod ratio;
mod redis;
mod shop;
mod wake;

type Named = (&'static str, fn());

pub const GROUPS: &[Named] = &[
    ("hits", hits::measure),
    ("mix", mix::measure),
    ("ratio", ratio::measure),
    ("redis", redis::measure),
    ("cluster", cluster::measure),
    ("near", near::measure),
    ("wake", wake::measure),
    ("memory", memory::per_entry),
    ("flood", memory::flood),
    ("defences", defences::measure),
    ("outage", outage::measure),
    ("shop", shop::measure),
    ("build", build::measure),
];

/// The other processes that groups start.
pub const HELPERS: &[Named] =
    &[(memory::FILLER, memory::fill), (wake::WAITER, wake::wait), (wake::READER, wake::read)];
