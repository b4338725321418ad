//! Every test that needs a server, a module per topic. They share one cluster, and each has a database of its own.

mod install;
