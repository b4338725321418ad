//! pg_etl keeps tables up to date from files, databases and apps.
//!
//! `api` packs the arguments of a SQL function into a `spec`, and `run` takes it through six steps:
//! `source`, `decode`, `compare`, `write`, `check` and `record`.

mod api;
mod catalog;
mod check;
mod compare;
mod dashboard;
mod decode;
mod history;
mod pack;
mod pg;
mod record;
mod rejects;
mod run;
mod schedule;
mod settings;
mod shards;
mod source;
mod spec;
mod statements;
mod target;
mod write;

pgrx::pg_module_magic!();
