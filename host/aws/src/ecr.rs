//! Logins to ECR, from the AWS credentials that are at hand.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use aws_config::{BehaviorVersion, Region};
use base64::Engine;
use plimsoll_model::cloud::{CloudError, RegistryLogins};
use tokio::sync::Mutex;

use crate::errors;

/// A token lasts twelve hours.
const REUSE: Duration = Duration::from_secs(3600);

type Login = (String, String);

/// By region: a login, and when it was given.
#[derive(Default)]
pub struct Ecr(Mutex<BTreeMap<String, (Login, Instant)>>);

#[async_trait]
impl RegistryLogins for Ecr {
    async fn login(&self, host: &str) -> Result<Option<Login>, CloudError> {
        let Some(region) = region(host) else { return Ok(None) };
        let mut known = self.0.lock().await;
        if known.get(region).is_none_or(|(_, given)| given.elapsed() > REUSE) {
            let config =
                aws_config::defaults(BehaviorVersion::latest()).region(Region::new(region.to_owned())).load().await;
            known.insert(region.into(), (ask(&aws_sdk_ecr::Client::new(&config)).await?, Instant::now()));
        }
        Ok(Some(known[region].0.clone()))
    }
}

async fn ask(ecr: &aws_sdk_ecr::Client) -> Result<Login, CloudError> {
    let reply = ecr.get_authorization_token().send().await.map_err(errors::of("GetAuthorizationToken"))?;
    let login = reply.authorization_data().iter().find_map(|data| {
        let token = base64::engine::general_purpose::STANDARD.decode(data.authorization_token()?).ok()?;
        str::from_utf8(&token).ok()?.split_once(':').map(|(user, password)| (user.into(), password.into()))
    });
    login.ok_or_else(|| CloudError::Retry("GetAuthorizationToken: the reply has no token".into()))
}

/// The token is sent to the host, so that must be exactly one of AWS's.
fn region(host: &str) -> Option<&str> {
    let (account, region) = match host.split('.').collect::<Vec<_>>()[..] {
        [account, "dkr", "ecr" | "ecr-fips", region, "amazonaws", "com"]
        | [account, "dkr", "ecr", region, "amazonaws", "com", "cn"]
        | [account, "dkr-ecr" | "dkr-ecr-fips", region, "on", "aws"] => (account, region),
        _ => return None,
    };
    // A bucket's host is anyone's to name, and has s3 where the region would be.
    let is_region = region.ends_with(|c: char| c.is_ascii_digit()) && !region.starts_with("s3");
    (is_region && account.len() == 12 && account.bytes().all(|byte| byte.is_ascii_digit())).then_some(region)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};

    use super::*;

    #[test]
    fn only_the_hosts_of_ecr_get_a_token() {
        for host in ["dkr.ecr.eu-west-1.amazonaws.com", "dkr-ecr.eu-west-1.on.aws"] {
            assert_eq!(region(&format!("123456789012.{host}")), Some("eu-west-1"));
        }
        for host in [
            "dkr.ecr.eu-west-1.amazonaws.com.example.com",
            "dkr.ecr.s3.amazonaws.com",
            "dkr.ecr.s3-us-west-2.amazonaws.com",
        ] {
            assert_eq!(region(&format!("123456789012.{host}")), None);
        }
    }

    #[test]
    fn a_token_is_a_user_and_a_password() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let config = aws_sdk_ecr::Config::builder()
            .behavior_version_latest()
            .region(Region::new("us-east-1"))
            .credentials_provider(aws_sdk_ecr::config::Credentials::new("dummy", "dummy", None, None, "test"))
            .endpoint_url(format!("http://{}", listener.local_addr().unwrap()));
        let server = std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            let body = r#"{"authorizationData": [{"authorizationToken": "QVdTOnNlOmNyZXQ="}]}"#;
            write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
            stream
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let login = runtime.block_on(ask(&aws_sdk_ecr::Client::from_conf(config.build())));
        assert_eq!(login.unwrap(), ("AWS".into(), "se:cret".into()));
        server.join().unwrap();
    }
}
