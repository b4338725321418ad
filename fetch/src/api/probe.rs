//! Tries the sign-in of a connection that is for a preset. It does not say which, so its url or its options must show it.

use url::Url;

use super::{dataiku, salesforce, zoho};
use crate::http::{Client, Request, Service, StatusCode};
use crate::{Access, Cancel, Location, Result};

/// How the app signs in, and a path below its url that costs little.
fn recognize(access: &mut Access, base: &Url) -> Option<(Service, &'static str)> {
    let host = base.host_str()?;
    let has_bare_key = ["api_key", "api_key_header", "api_key_param"].map(|name| access.option(name).is_some());
    if host.ends_with(".salesforce.com") {
        Some((salesforce::service(base), "services/data/v62.0/"))
    } else if zoho::token_url(base).is_some() {
        Some((zoho::service(base), ""))
    } else {
        (has_bare_key == [true, false, false]).then(|| (dataiku::service(access), "dip/publicapi/projects/"))
    }
}

/// `None` if it is for no app that is known.
pub fn probe(mut access: Access, cancel: &Cancel) -> Result<Option<String>> {
    let Some(Location::Url(base)) = access.connection.as_ref().map(|connection| connection.url.clone()) else {
        return Ok(None);
    };
    let is_web = matches!(base.scheme(), "http" | "https");
    let Some((service, path)) = recognize(&mut access, &base).filter(|_| is_web) else { return Ok(None) };
    let url = format!("{}/{path}", base.as_str().trim_end_matches('/')).parse().expect("a URL and a path");
    let response = Client::new(access, service).send(&Request::get(url), cancel)?;
    match response.status() {
        // Zoho has no address that every scope may read, so getting a token is all that can be tried.
        _ if path.is_empty() => Ok(Some("signed in".into())),
        StatusCode::NOT_FOUND => Ok(None),
        _ => response.ok().map(|_| Some("signed in".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token_url(url: &str) -> Option<String> {
        let (service, _) = recognize(&mut Access::UNRESTRICTED.clone(), &url.parse().unwrap())?;
        service.defaults.into_iter().find(|(name, _)| *name == "token_url").map(|(_, url)| url)
    }

    #[test]
    fn an_app_signs_in_at_the_data_centre_of_its_url_and_no_other_is_guessed() {
        for (url, expected) in [
            ("https://a.my.salesforce.com", "https://a.my.salesforce.com/services/oauth2/token"),
            ("https://www.zohoapis.eu", "https://accounts.zoho.eu/oauth/v2/token"),
            ("https://analyticsapi.zoho.com.au", "https://accounts.zoho.com.au/oauth/v2/token"),
            ("https://www.zohoapis.ca", "https://accounts.zohocloud.ca/oauth/v2/token"),
        ] {
            assert_eq!(token_url(url).unwrap(), expected);
        }
        assert_eq!(token_url("https://www.zohoapis.a.test"), None);
    }
}
