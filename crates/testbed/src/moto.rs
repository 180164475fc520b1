//! moto, a stand-in for AWS from PyPI.

use crate::installer::Installer;
use crate::{Process, free_port, run};
use anyhow::{Context, Result};
use std::path::PathBuf;
use std::process::Command;
use tempfile::TempDir;

const VERSION: &str = "5.2.7";

pub struct Moto {
    pub url: String,
    _server: Process,
    _folder: TempDir,
}

/// Keeps the AWS SDK away from real credentials and from every endpoint but `url`.
pub fn isolate_aws(command: &mut Command, url: &str) {
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("AWS_")) {
        command.env_remove(name);
    }
    command.envs([("AWS_EC2_METADATA_DISABLED", "true"), ("AWS_REGION", "us-east-1"), ("AWS_ENDPOINT_URL", url)]);
    command.envs([("AWS_ACCESS_KEY_ID", "testing"), ("AWS_SECRET_ACCESS_KEY", "testing")]);
    command.envs([("AWS_CONFIG_FILE", "/dev/null"), ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")]);
}

impl Moto {
    /// The server from `PATH`, or else from a virtual environment that this makes.
    pub fn install() -> Result<PathBuf> {
        let installer = Installer::from_environment()?;
        if let Some(server) = installer.on_path("moto_server") {
            return Ok(server);
        }
        let _lock = installer.lock()?;
        let environment = installer.home.join(format!("moto-{VERSION}"));
        let server = environment.join("bin/moto_server");
        if server.is_file() {
            return Ok(server);
        }
        eprintln!("Installing moto {VERSION} from PyPI into {}", environment.display());
        run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&environment))
            .context("the AWS tests need Python 3 with venv")?;
        run(Command::new(environment.join("bin/pip")).args([
            "install",
            "--quiet",
            &format!("moto[server]=={VERSION}"),
        ]))?;
        Ok(server)
    }

    pub fn start() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let port = free_port();
        let url = format!("http://127.0.0.1:{port}");
        let mut command = Command::new(Self::install()?);
        isolate_aws(command.args(["--host", "127.0.0.1", "--port", &port.to_string()]), &url);
        let mut server = Process::spawn(&mut command, &folder.path().join("moto.log"))?;
        server.wait_until_up(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok())?;
        Ok(Self { url, _server: server, _folder: folder })
    }

    /// moto routes by the service in the signature, and checks nothing else of it.
    fn post(&self, service: &str, path: &str) -> ureq::RequestBuilder<ureq::typestate::WithBody> {
        let scope = format!(
            "AWS4-HMAC-SHA256 Credential=testing/20260101/us-east-1/{service}/aws4_request, SignedHeaders=host, Signature=0"
        );
        ureq::post(format!("{}{path}", self.url)).config().proxy(None).build().header("Authorization", scope)
    }

    /// A call in the query protocol of EC2 and Auto Scaling. Returns the XML.
    pub fn query(&self, service: &str, action: &str, parameters: &[(&str, &str)]) -> Result<String> {
        let form = parameters.iter().copied().chain([("Action", action)]);
        Ok(self.post(service, "/").send_form(form).with_context(|| action.to_owned())?.body_mut().read_to_string()?)
    }

    /// A call in the JSON protocol of SQS and EventBridge. `target` is as in `AmazonSQS.SendMessage`.
    pub fn json(&self, service: &str, target: &str, json: &str) -> Result<String> {
        let request = self.post(service, "/").header("X-Amz-Target", target).content_type("application/x-amz-json-1.0");
        Ok(request.send(json).with_context(|| target.to_owned())?.body_mut().read_to_string()?)
    }

    pub fn eks(&self, path: &str, json: &str) -> Result<()> {
        self.post("eks", path).content_type("application/json").send(json).with_context(|| path.to_owned())?;
        Ok(())
    }
}
