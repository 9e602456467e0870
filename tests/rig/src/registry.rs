//! A real OCI registry, and cosign.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect};
use serde_json::json;

use crate::process::{Process, succeed};
use crate::{TIMEOUT, poll, tool};

/// `team:hunter2`.
const LOGIN: &str = "dGVhbTpodW50ZXIy";

pub struct Registry {
    /// Anyone may use this host.
    pub open: String,
    /// The same registry, behind a login.
    pub private: String,
    is_down: Arc<AtomicBool>,
    folder: tempfile::TempDir,
    _server: Process,
    _runtime: tokio::runtime::Runtime,
}

impl Registry {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let mut crane = Command::new(tool("registry/bin/crane"));
        let server =
            Process::spawn(crane.args(["registry", "serve", "--address=127.0.0.1:0"]), &folder.path().join("log"));
        let port = poll(TIMEOUT, || server.log().lines().next()?.split("serving on port ").nth(1)?.parse::<u16>().ok());
        let (open, is_down) = (format!("127.0.0.1:{}", port.expect("a port")), Arc::new(AtomicBool::new(false)));
        let guard = {
            let (open, is_down) = (open.clone(), is_down.clone());
            move |request: Request| {
                let has_login = request
                    .headers()
                    .get(header::AUTHORIZATION)
                    .is_some_and(|given| *given == format!("Basic {LOGIN}"));
                std::future::ready(match has_login {
                    _ if is_down.load(Ordering::Relaxed) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
                    true => Redirect::temporary(&format!("http://{open}{}", request.uri())).into_response(),
                    false => {
                        (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Basic realm=\"test\"")]).into_response()
                    }
                })
            }
        };
        let runtime = tokio::runtime::Runtime::new().expect("a runtime");
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).expect("a port");
        let private = listener.local_addr().expect("an address").to_string();
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(guard)).into_future());
        let config = json!({"auths": {&private: {"auth": LOGIN}}});
        std::fs::write(folder.path().join("login.json"), config.to_string()).expect("a file");
        Self { open, private, is_down, folder, _server: server, _runtime: runtime }
    }

    /// The flag that gives the login.
    pub fn login(&self) -> String {
        format!("--registry-config={}", self.folder.path().join("login.json").display())
    }

    /// Of the private host.
    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Ordering::Relaxed);
    }

    /// The public half of the key with this name.
    pub fn key(&self, name: &str) -> PathBuf {
        let public = self.folder.path().join(format!("{name}.pub"));
        if !public.exists() {
            self.cosign(&["generate-key-pair", "--output-key-prefix", name]);
        }
        public
    }

    /// In cosign 3's format if `as_bundle`, and otherwise in cosign 2's.
    pub fn sign(&self, reference: &str, key: &str, as_bundle: bool) {
        let (key, format) = (self.key(key).with_extension("key"), format!("--new-bundle-format={as_bundle}"));
        let offline = ["--use-signing-config=false", "--tlog-upload=false", "--yes"];
        self.cosign(&[&["sign", "--key", key.to_str().expect("a path"), &format, reference], &offline[..]].concat());
    }

    /// Such as `tag` or `copy`.
    pub fn crane(&self, arguments: &[&str]) {
        succeed(
            Command::new(tool("registry/bin/crane")).args(arguments).env_clear().env("HOME", self.folder.path()),
            "",
        );
    }

    fn cosign(&self, arguments: &[&str]) {
        let mut cosign = Command::new(tool("registry/bin/cosign"));
        cosign.args(arguments).current_dir(self.folder.path()).env_clear().env("HOME", self.folder.path());
        // It looks for Sigstore's roots even when it needs none.
        succeed(cosign.env("COSIGN_PASSWORD", "").env("TUF_MIRROR", format!("http://{}", self.open)), "");
    }
}
