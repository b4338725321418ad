//! Every test that needs a server, a module per topic. They share one cluster, and each has a database of its own.

mod install;
mod latest_changes;
mod latest_rights;
mod latest_views;
mod latest_writers;
