//! Installs the programs that the tests run, where its progress can be seen.

fn main() -> anyhow::Result<()> {
    bellows_testbed::Programs::get().map(drop)
}
