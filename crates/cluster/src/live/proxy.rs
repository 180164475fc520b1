//! Chooses the proxy to the API server from the environment, by the rules of Go's HTTP client and so of kubectl.

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use std::net::IpAddr;

/// `variable` reads one from the environment.
pub(super) fn from_env(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Uri>, String> {
    let in_either_case = |name: &str| {
        [name.to_owned(), name.to_lowercase()].iter().filter_map(|name| variable(name)).find(|value| !value.is_empty())
    };
    let (name, default_port) =
        if server.scheme_str() == Some("http") { ("HTTP_PROXY", 80) } else { ("HTTPS_PROXY", 443) };
    let Some(proxy) = in_either_case(name) else { return Ok(None) };
    let no_proxy = in_either_case("NO_PROXY").unwrap_or_default();
    if is_loopback(server) || is_exempt(server, server.port_u16().unwrap_or(default_port), &no_proxy) {
        return Ok(None);
    }
    parse(name, &proxy).map(Some)
}

/// The error names `source` and never quotes the URL, which may hold a password.
pub(super) fn parse(source: &str, url: &str) -> Result<Uri, String> {
    let with_scheme = if url.contains("://") { url.into() } else { format!("http://{url}") };
    let parsed = with_scheme.parse::<Uri>().ok();
    parsed
        .filter(|url| matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h")))
        .ok_or_else(|| format!("{source} is not the URL of an http, https or socks5 proxy"))
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// hyper matches domains, addresses and networks. Go also takes `*.domain`, `host:port`, and `*` for an address.
fn is_exempt(server: &Uri, port: u16, no_proxy: &str) -> bool {
    let port = format!(":{port}");
    let mut hosts = Vec::new();
    for entry in no_proxy.split(',').map(str::trim) {
        if entry == "*" {
            return true;
        }
        let is_address = entry.parse::<IpAddr>().is_ok();
        let host = if is_address { entry } else { entry.strip_suffix(&port).unwrap_or(entry) };
        hosts.push(host.trim_start_matches('*').trim_matches(['[', ']']));
    }
    Matcher::builder().all("http://any").no(hosts.join(",")).build().intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy_for(server: &str, variables: &[(&str, &str)]) -> Result<Option<String>, String> {
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        Ok(from_env(&server.parse().unwrap(), variable)?.map(|url| url.to_string()))
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, no_proxy, is_direct) in [
            ("https://api.example.com", "", false),
            ("https://api.example.com", "api.example.com", true),
            ("https://api.example.com", "example.com", true),
            ("https://api.example.com", ",other, .EXAMPLE.com ,", true),
            ("https://api.example.com", "*.example.com", true),
            ("https://api.example.com", "ample.com,<local>", false),
            ("https://api.example.com", "example.com:443", true),
            ("https://api.example.com:6443", "example.com:443", false),
            ("https://10.96.0.1", "localhost,10.96.0.0/12", true),
            ("https://10.96.0.1", "10.0.0.0/16", false),
            ("https://10.96.0.1:6443", "10.96.0.1:6443", true),
            ("https://10.96.0.1", "other,*", true),
            ("https://[fd00::1]", "fd00::/8", true),
            ("https://[fd00::1]", "[fd00::1]:443", true),
            ("https://[fd00::1]", "fd00::1:443", false),
            ("https://localhost:6443", "", true),
            ("https://127.0.0.2:6443", "", true),
            ("https://[::1]:6443", "", true),
        ] {
            let proxy = proxy_for(server, &[("HTTPS_PROXY", "http://proxy:3128"), ("no_proxy", no_proxy)]).unwrap();
            assert_eq!(proxy.is_none(), is_direct, "{server} with {no_proxy}");
        }
    }

    #[test]
    fn the_variable_goes_by_the_servers_scheme() {
        let variables = [("HTTPS_PROXY", ""), ("https_proxy", "secure:3128"), ("HTTP_PROXY", "socks5://plain:1080")];
        assert_eq!(proxy_for("https://api", &variables).unwrap().unwrap(), "http://secure:3128/");
        assert_eq!(proxy_for("http://api", &variables).unwrap().unwrap(), "socks5://plain:1080/");
        assert_eq!(proxy_for("http://api", &variables[..2]), Ok(None));
        assert_eq!(proxy_for("https://api", &[("ALL_PROXY", "proxy:3128")]), Ok(None));
    }

    #[test]
    fn a_wrong_proxy_is_an_error_only_where_it_would_be_used() {
        let variables = [("HTTPS_PROXY", "ftp://me:hunter2@proxy"), ("NO_PROXY", "exempt")];
        assert_eq!(proxy_for("https://exempt", &variables), Ok(None));
        let error = proxy_for("https://api", &variables).unwrap_err();
        assert_eq!(error, "HTTPS_PROXY is not the URL of an http, https or socks5 proxy");
    }
}
