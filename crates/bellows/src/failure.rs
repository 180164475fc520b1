//! The ways in which the process can fail, and their exit statuses.

use bellows_model::text::printable;
use std::process::ExitCode;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// A flag or a file is wrong.
    #[error("{0}")]
    Input(String),
    /// The cluster, the cloud or the process itself failed.
    #[error("{0}")]
    Other(String),
    /// A plan was made, in which a pod cannot run or a what-if is incomplete, and `--fail-on-unschedulable` is set.
    #[error("{0}")]
    Unschedulable(String),
}

impl Failure {
    pub fn input(error: impl ToString) -> Self {
        Self::Input(error.to_string())
    }

    /// Prints the error, and returns the exit status for it.
    pub fn report(self) -> ExitCode {
        eprintln!("error: {}", printable(&self.to_string()));
        ExitCode::from(match self {
            Self::Other(_) => 1,
            Self::Input(_) => 2,
            Self::Unschedulable(_) => 3,
        })
    }
}

/// A panic would otherwise end only one actor, and the others would go on with its last, stale output.
pub fn exit_on_panic() {
    let describe = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        describe(panic);
        std::process::exit(1);
    }));
}

#[cfg(test)]
mod tests {
    use actix::prelude::*;

    struct PanickingActor;

    impl Actor for PanickingActor {
        type Context = Context<Self>;

        fn started(&mut self, _: &mut Context<Self>) {
            panic!("an actor failed");
        }
    }

    /// Runs itself again as a child process, which is the one that has to end.
    #[test]
    fn a_panic_in_an_actor_ends_the_process() {
        if std::env::var_os("BELLOWS_TEST_CHILD").is_some() {
            super::exit_on_panic();
            return System::new().block_on(async {
                let _address = PanickingActor::start_in_arbiter(&Arbiter::new().handle(), |_| PanickingActor);
                tokio::time::sleep(std::time::Duration::from_secs(30)).await;
            });
        }
        let child = std::process::Command::new(std::env::current_exe().unwrap())
            .args(["--nocapture", "a_panic_in_an_actor_ends_the_process"])
            .env("BELLOWS_TEST_CHILD", "1")
            .output()
            .unwrap();
        assert_eq!(child.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&child.stderr).contains("an actor failed"));
    }
}
