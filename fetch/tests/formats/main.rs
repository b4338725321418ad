//! Files and values as people have them, read with no server.

mod csv;
mod excel;
mod json;
mod laws;
mod limits;
mod names;
mod packing;
mod parquet;
mod random;
mod table;
mod values;
