//! Upstream's `--cloud-config` for AWS: an INI file of endpoint overrides.

use aws_config::SdkConfig;

/// The services whose endpoints can be overridden.
const SERVICES: [&str; 5] = ["autoscaling", "ec2", "eks", "pricing", "sqs"];

/// The parser's own message lists Rust values, and gives the place where it gave up and not that of the mistake.
const NOT_INI: &str = " it is not an INI file: each line must be a [section], a key=value pair or a comment";

/// The endpoint overrides. By default there are none.
#[derive(Debug, Default)]
pub struct Endpoints(Vec<Endpoint>);

#[derive(Debug)]
pub(crate) struct Endpoint {
    service: String,
    region: String,
    pub url: String,
    pub signing_region: String,
}

impl Endpoints {
    /// Other sections are ignored, since the file is often shared with the cloud controller manager.
    pub fn parse(text: &str) -> Result<Self, String> {
        let file = ini::Ini::load_from_str(text).map_err(|_| NOT_INI)?;
        let mut endpoints: Vec<Endpoint> = Vec::new();
        for (section, entries) in &file {
            let Some(section) = section.filter(|name| name.to_ascii_lowercase().starts_with("serviceoverride")) else {
                continue;
            };
            let get = |key: &str| {
                let value =
                    entries.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value.trim());
                value
                    .filter(|value| !value.is_empty())
                    .map(String::from)
                    .ok_or_else(|| format!(" [{section}] has no {key}"))
            };
            let endpoint = Endpoint {
                service: get("Service")?,
                region: get("Region")?,
                url: get("URL")?,
                signing_region: get("SigningRegion")?,
            };
            if !endpoint.url.starts_with("http://") && !endpoint.url.starts_with("https://") {
                return Err(format!(" [{section}] has a URL that does not start with https:// or http://"));
            }
            if endpoints.iter().any(|other| (&other.service, &other.region) == (&endpoint.service, &endpoint.region)) {
                return Err(format!(" [{section}] repeats service {} in region {}", endpoint.service, endpoint.region));
            }
            if get("SigningName").is_ok_and(|name| name != endpoint.service)
                || get("SigningMethod").is_ok_and(|method| method != "v4")
            {
                tracing::warn!(
                    ?section,
                    "SigningName and SigningMethod have no effect: requests are signed with v4, for the service itself"
                );
            }
            endpoints.push(endpoint);
        }
        if endpoints.is_empty() {
            tracing::warn!("--cloud-config has no effect, since it has no [ServiceOverride] section");
        }
        Ok(Self(endpoints))
    }

    /// Says of each override that has no effect in `region` why not.
    pub(crate) fn unused(&self, region: &str) -> Vec<String> {
        let mut unused = Vec::new();
        for Endpoint { service, region: its_region, .. } in &self.0 {
            if !SERVICES.contains(&service.as_str()) {
                unused.push(format!("service {service} is not one of {}", SERVICES.join(", ")));
            } else if its_region != region {
                unused.push(format!("that of {service} is for {its_region}, and the region is {region}"));
            }
        }
        unused
    }

    /// Whether Auto Scaling has an endpoint of its own while the Price List API has its public one, as with VPC endpoints or
    /// a stand-in for AWS. `is_set` says whether an environment variable is.
    pub fn leave_out_pricing(&self, config: &SdkConfig, is_set: impl Fn(&str) -> bool) -> bool {
        let region = config.region().map(ToString::to_string).unwrap_or_default();
        let has_own = |service: &str, variable: &str| self.find(service, &region).is_some() || is_set(variable);
        has_own("autoscaling", "AWS_ENDPOINT_URL_AUTO_SCALING")
            && !has_own("pricing", "AWS_ENDPOINT_URL_PRICING")
            && config.endpoint_url().is_none()
    }

    pub(crate) fn find(&self, service: &str, region: &str) -> Option<&Endpoint> {
        self.0.iter().find(|endpoint| endpoint.service == service && endpoint.region == region)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EC2: &str = "[ServiceOverride \"1\"]\nService = ec2\nRegion=eu-west-1\nurl=\"https://ec2.example\"\nSigningRegion=eu-west-2\n";

    #[test]
    fn an_override_holds_for_its_service_and_region() {
        let endpoints = Endpoints::parse(&format!("; a comment\n[Global]\nZone=a\n{EC2}")).unwrap();
        assert_eq!(endpoints.find("ec2", "eu-west-1").unwrap().url, "https://ec2.example");
        assert!(endpoints.find("ec2", "us-east-1").is_none() && endpoints.find("eks", "eu-west-1").is_none());
    }

    #[test]
    fn overrides_that_leave_the_price_list_at_its_public_endpoint_are_told_apart() {
        let config = || SdkConfig::builder().region(aws_config::Region::new("eu-west-1"));
        let (public, redirected) = (config().build(), config().endpoint_url("http://127.0.0.1:1").build());
        let of = |services: &[&str]| {
            let section = |service: &&str| EC2.replace("= ec2", &format!("= {service}")).replace("\"1\"", service);
            Endpoints::parse(&services.iter().map(section).collect::<String>()).unwrap()
        };
        assert!(!of(&[]).leave_out_pricing(&public, |_| false));
        assert!(of(&["autoscaling"]).leave_out_pricing(&public, |_| false));
        assert!(of(&[]).leave_out_pricing(&public, |name| name == "AWS_ENDPOINT_URL_AUTO_SCALING"));
        assert!(!of(&["autoscaling", "pricing"]).leave_out_pricing(&public, |_| false));
        assert!(!of(&["autoscaling"]).leave_out_pricing(&public, |name| name == "AWS_ENDPOINT_URL_PRICING"));
        assert!(!of(&["autoscaling"]).leave_out_pricing(&redirected, |_| false));
    }

    #[test]
    fn a_comment_may_follow_a_value() {
        let commented = EC2.replace("= ec2\n", "= ec2  # checked\n").replace("example\"\n", "example\" ; private\n");
        assert_eq!(Endpoints::parse(&commented).unwrap().find("ec2", "eu-west-1").unwrap().url, "https://ec2.example");
    }

    #[test]
    fn an_override_without_effect_is_named() {
        let endpoints = Endpoints::parse(EC2).unwrap();
        assert!(endpoints.unused("eu-west-1").is_empty());
        assert_eq!(endpoints.unused("us-east-1"), ["that of ec2 is for eu-west-1, and the region is us-east-1"]);
        let misspelt = Endpoints::parse(&EC2.replace("= ec2", "= ecc2")).unwrap();
        assert_eq!(misspelt.unused("eu-west-1"), ["service ecc2 is not one of autoscaling, ec2, eks, pricing, sqs"]);
    }

    #[test]
    fn an_override_must_be_whole_and_unique() {
        assert!(Endpoints::parse(&EC2.replace("SigningRegion", "Other")).unwrap_err().contains("has no SigningRegion"));
        assert!(Endpoints::parse(&format!("{EC2}{}", EC2.replace("\"1\"", "\"2\""))).unwrap_err().contains("repeats"));
        assert!(Endpoints::parse(&EC2.replace("https://", "")).unwrap_err().contains("does not start with https://"));
        assert_eq!(Endpoints::parse("[Global").unwrap_err(), NOT_INI);
    }
}
