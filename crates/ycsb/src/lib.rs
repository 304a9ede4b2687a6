//! YCSB workloads and a driver for any nvstore engine.
