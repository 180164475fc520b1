//! Installs the programs that the tests run, where its progress can be seen.

fn main() -> anyhow::Result<()> {
    bellows_testbed::Programs::get()?;
    bellows_testbed::Moto::install().map(drop)
}
