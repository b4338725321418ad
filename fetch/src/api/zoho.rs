//! What Zoho's apps share: their sign-in, and criteria.

use url::Url;

use super::Wanted;
use crate::http::Service;
use crate::{Fault, Result};

const CENTRES: [&str; 8] = ["com", "eu", "in", "com.au", "com.cn", "jp", "sa", "ca"];

/// At the accounts server of the data centre that `base` is in.
pub fn token_url(base: &Url) -> Option<String> {
    let host = base.host_str()?;
    let starts = ["www.zohoapis.", "analyticsapi.zoho.", "analyticsapi.zohocloud."];
    let centre = starts.iter().find_map(|start| host.strip_prefix(start)).filter(|centre| CENTRES.contains(centre))?;
    Some(format!("https://accounts.{}.{centre}/oauth/v2/token", if centre == "ca" { "zohocloud" } else { "zoho" }))
}

pub fn service(base: &Url) -> Service {
    let token_url = token_url(base).map(|url| ("token_url", url));
    let defaults = token_url.into_iter().chain([("token_scheme", "Zoho-oauthtoken".into())]).collect();
    Service { defaults, ..Service::default() }
}

/// The comparisons of `column` with the bounds, which are quoted unless they are integers.
pub fn criteria(wanted: &Wanted, column: &str) -> Result<Vec<String>> {
    let compare = |(operator, value): (&str, &String)| match value.parse::<i64>() {
        Ok(number) => Ok(format!("{column} {operator} {number}")),
        Err(_) if value.contains(['\'', '\\']) => {
            Err(Fault::BadArgument.error("cursor_format cannot have a ' or a \\"))
        }
        Err(_) => Ok(format!("{column} {operator} '{value}'")),
    };
    wanted.comparisons().map(compare).collect()
}
