//! pg_etl keeps tables up to date from files, databases and apps.

pgrx::pg_module_magic!();
