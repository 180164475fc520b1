//! Empty: the tasks are in the `xtask` binary.
