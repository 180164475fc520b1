//! Installs the programs that the tests run, where its progress can be seen.

fn main() -> anyhow::Result<()> {
    bellows_testbed::Programs::get()?;
    for tool in bellows_testbed::Tool::FOR_THE_CHART {
        tool.path()?;
    }
    bellows_testbed::Moto::install()?;
    Ok(())
}
