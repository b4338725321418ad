//! Every test that needs a server, a module per topic. They share one cluster, and each has a database of its own.

mod checks;
mod columns;
mod deletes;
mod fast_paths;
mod files;
mod formats;
mod gates;
mod history;
mod in_database;
mod install;
mod latest_changes;
mod latest_rights;
mod latest_views;
mod latest_writers;
mod loader;
mod manual;
mod model;
mod modes;
mod native_values;
mod ordinary_table;
mod partitions;
mod pipelines;
mod promises;
mod shaping;
mod story;
mod urls;
