//! The apps as their makers' documents describe them: page limits, empty replies, quotas and tokens that expire.

use std::collections::BTreeMap;

use chrono::{DateTime, FixedOffset, NaiveDateTime, TimeDelta, TimeZone, Utc};

use super::*;

type Time = DateTime<Utc>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum App {
    Salesforce,
    Crm,
    Bigin,
    Creator,
    Analytics,
    Dataiku,
}

#[derive(Clone)]
pub struct Lead {
    pub name: String,
    pub created: Time,
    pub modified: Time,
    pub is_deleted: bool,
}

#[derive(Default)]
pub struct Org {
    pub leads: BTreeMap<usize, Lead>,
    /// Fields `F1` and so on, each with its own number and the record's.
    pub extra_fields: usize,
    /// The number of the one valid access token.
    pub token: usize,
    /// How many more calls the quota allows.
    pub quota: Option<usize>,
    pub breaks_exports: bool,
    pub withholds_page_tokens: bool,
    /// Called before each answer.
    pub meanwhile: Option<fn(&mut Org, &Request)>,
    export: String,
    polls: usize,
}

pub fn time(second: i64) -> Time {
    Utc.with_ymd_and_hms(2025, 3, 1, 0, 0, 0).unwrap() + TimeDelta::seconds(second)
}

impl Org {
    pub fn put(&mut self, id: usize, name: &str, second: i64) {
        let created = self.leads.get(&id).map_or(time(second), |lead| lead.created);
        self.leads.insert(id, Lead { name: name.into(), created, modified: time(second), is_deleted: false });
    }

    pub fn delete(&mut self, id: usize, second: i64) {
        let lead = self.leads.get_mut(&id).unwrap();
        (lead.is_deleted, lead.modified) = (true, time(second));
    }

    /// By conditions such as `column >= value`, joined by `and`.
    fn select(&self, conditions: Option<&str>, and: &str, read: fn(&str) -> Time) -> Vec<(usize, &Lead)> {
        let holds = |lead: &Lead, condition: &str| {
            let [column, operator, value] = condition.splitn(3, ' ').collect::<Vec<_>>()[..] else {
                panic!("{condition}")
            };
            let own = if column.contains("Mod") { lead.modified } else { lead.created };
            if operator == ">=" { own >= read(value) } else { operator == "<=" && own <= read(value) }
        };
        let is_wanted = |lead: &Lead| conditions.iter().flat_map(|all| all.split(and)).all(|one| holds(lead, one));
        self.leads.iter().filter(|(_, lead)| is_wanted(lead)).map(|(id, lead)| (*id, lead)).collect()
    }
}

fn fail(status: u16, body: Value) -> Reply {
    Reply::status(status).header("Content-Type", "application/json").body(body.to_string())
}

pub fn answer(app: App, org: &mut Org, request: &Request) -> Reply {
    if request.method == "POST" {
        let path = if app == App::Salesforce { "/services/oauth2/token" } else { "/oauth/v2/token" };
        return match (request.path() == path, request.param("refresh_token").as_deref() == Some("hunter2"), app) {
            (false, ..) => Reply::status(404),
            (_, false, App::Salesforce) => fail(400, json!({"error": "invalid_grant"})),
            (_, false, _) => ok(json!({"error": "invalid_code"})),
            _ => ok(json!({"access_token": format!("hunter-{}", org.token), "token_type": "Bearer"})),
        };
    }
    org.meanwhile.into_iter().for_each(|meanwhile| meanwhile(org, request));
    let valid = match app {
        App::Salesforce => format!("Bearer hunter-{}", org.token),
        App::Dataiku => "Basic aHVudGVyMjo=".into(),
        _ => format!("Zoho-oauthtoken hunter-{}", org.token),
    };
    if request.header("Authorization") != Some(&valid) {
        return fail(401, json!({"code": "INVALID_TOKEN"}));
    } else if org.quota == Some(0) {
        return match app {
            App::Salesforce => {
                fail(403, json!([{"errorCode": "REQUEST_LIMIT_EXCEEDED", "message": "Limit exceeded."}]))
            }
            App::Creator => ok(json!({"code": 4000, "message": "API limit reached."})),
            App::Analytics => fail(400, json!({"status": "failure", "summary": "limit", "data": {"errorCode": 6045}})),
            _ => fail(429, json!({"code": "TOO_MANY_REQUESTS", "message": "limit"})),
        }
        .header("Retry-After", "0");
    }
    org.quota = org.quota.map(|left| left - 1);
    match app {
        App::Salesforce => salesforce(org, request),
        App::Crm => crm(org, request, "/crm/v8"),
        App::Bigin => crm(org, request, "/bigin/v2"),
        App::Creator => creator(org, request),
        App::Analytics => analytics(org, request),
        App::Dataiku => dataiku(org, request),
    }
}

fn salesforce(org: &mut Org, request: &Request) -> Reply {
    let (from, is_all) = match request.path().strip_prefix("/services/data/v62.0/").unwrap_or_default() {
        "sobjects/Lead/describe" => {
            let plain = ["Id", "IsDeleted", "Name", "CreatedDate", "SystemModstamp"]
                .map(|name| json!({"name": name, "type": "string"}));
            return ok(json!({"fields": ([&plain[..], &[json!({"name": "Address", "type": "address"})]].concat())}));
        }
        resource @ ("query" | "queryAll") => {
            org.export = request.param("q").unwrap();
            (0, resource == "queryAll")
        }
        path => match path.strip_prefix("query/01g").and_then(|locator| locator.split_once('-')) {
            Some((all, from)) => (from.parse().unwrap(), all == "true"),
            None => {
                return fail(
                    404,
                    json!([{"errorCode": "NOT_FOUND", "message": "The requested resource does not exist"}]),
                );
            }
        },
    };
    let (fields, rest) = org.export.strip_prefix("SELECT ").unwrap().split_once(" FROM Lead").unwrap();
    let mut leads = org.select(rest.strip_prefix(" WHERE "), " AND ", |text| text.parse().unwrap());
    leads.retain(|(_, lead)| is_all || !lead.is_deleted);
    let mut records = Vec::new();
    for (id, lead) in leads.iter().skip(from).take(2000) {
        let mut record = json!({"attributes": {"type": "Lead", "url": "/"}});
        for field in fields.split(',') {
            let stamp = |time: Time| json!(time.format("%FT%T.000+0000").to_string());
            record[field] = match field {
                "Id" => json!(id.to_string()),
                "Name" => json!(lead.name),
                "IsDeleted" => json!(lead.is_deleted),
                "CreatedDate" => stamp(lead.created),
                "SystemModstamp" => stamp(lead.modified),
                _ => {
                    return fail(
                        400,
                        json!([{"errorCode": "INVALID_FIELD", "message": format!("No such column '{field}'")}]),
                    );
                }
            };
        }
        records.push(record);
    }
    let mut page = json!({"totalSize": leads.len(), "done": from + 2000 >= leads.len(), "records": records});
    if page["done"] == false {
        page["nextRecordsUrl"] = format!("/services/data/v62.0/query/01g{is_all}-{}", from + 2000).into();
    }
    ok(page)
}

/// Its page token is a mere offset, and the time in the header is not included: the worst that the documents allow.
fn crm(org: &Org, request: &Request, root: &str) -> Reply {
    let refuse = |code: &str| fail(400, json!({"code": code, "status": "error"}));
    let is_deleted = match request.path().strip_prefix(root).unwrap_or_default() {
        "/settings/fields" => {
            let names = ["id", "Name", "Created_Time", "Modified_Time"].map(String::from).into_iter();
            let names = names.chain((1..=org.extra_fields).map(|number| format!("F{number}")));
            return ok(json!({"fields": names.map(|name| json!({"api_name": name})).collect::<Vec<_>>()}));
        }
        "/Leads" => false,
        "/Leads/deleted" => true,
        _ => return refuse("INVALID_MODULE"),
    };
    let (fields, ids) = (request.param("fields").unwrap_or_default(), request.param("ids"));
    let since =
        request.header("If-Modified-Since").map(|text| DateTime::parse_from_str(text, "%FT%T%:z").unwrap().to_utc());
    let mut leads: Vec<_> = match &ids {
        Some(ids) => ids.split(',').filter_map(|id| org.leads.get_key_value(&id.parse().unwrap())).collect(),
        None => org.leads.iter().filter(|(_, lead)| Some(lead.modified) > since).collect(),
    };
    leads.retain(|(_, lead)| lead.is_deleted == is_deleted);
    if request.param("sort_by").as_deref() == Some("Modified_Time") {
        leads.sort_by_key(|(_, lead)| lead.modified);
    }
    let from = number(request, "page_token").unwrap_or((number(request, "page").unwrap_or(1) - 1) * 200);
    if !is_deleted && (fields.is_empty() || fields.split(',').count() > 50)
        || ids.is_some_and(|ids| ids.split(',').count() > 100)
    {
        return refuse("LIMIT_EXCEEDED");
    } else if from + 200 > 100_000 {
        return refuse("PAGINATION_LIMIT_EXCEEDED");
    } else if from >= leads.len() {
        return Reply::status(if since.is_some() { 304 } else { 204 });
    }
    let stamp = |time: Time| time.with_timezone(&FixedOffset::east_opt(19_800).unwrap()).to_rfc3339();
    let record = |(id, lead): &(&usize, &Lead)| {
        let mut record = json!({"id": id.to_string()});
        for field in if is_deleted { "deleted_time" } else { &fields }.split(',') {
            record[field] = match field {
                "Name" => lead.name.clone(),
                "Created_Time" => stamp(lead.created),
                "Modified_Time" | "deleted_time" => stamp(lead.modified),
                extra => format!("{extra} of {id}"),
            }
            .into();
        }
        record
    };
    let (data, more): (Vec<_>, _) = (leads[from..].iter().take(200).map(record).collect(), from + 200 < leads.len());
    let token = (more && !org.withholds_page_tokens).then(|| (from + 200).to_string());
    ok(json!({"data": data, "info": {"more_records": more, "next_page_token": token}}))
}

fn creator(org: &Org, request: &Request) -> Reply {
    if request.path() != "/creator/v2.1/data/ana/sales/report/All_Leads" {
        return fail(404, json!({"code": 2894, "message": "No report named so."}));
    }
    let read = |text: &str| NaiveDateTime::parse_from_str(text, "'%d-%b-%Y %T'").unwrap().and_utc();
    let leads = org.select(request.param("criteria").as_deref(), " && ", read);
    let (from, most) = (
        request.header("record_cursor").map_or(0, |at| at.parse().unwrap()),
        number(request, "max_records").unwrap_or(200),
    );
    let stamp = |time: Time| time.format("%d-%b-%Y %T").to_string();
    let record = |(id, lead): &(usize, &Lead)| json!({"ID": id.to_string(), "Name": lead.name, "Added_Time": stamp(lead.created), "Modified_Time": stamp(lead.modified)});
    let page = ok(json!({"code": 3000, "data": leads.iter().skip(from).take(most).map(record).collect::<Vec<_>>()}));
    match leads.len() {
        0 => fail(400, json!({"code": 9280, "message": "No records found matching the given criteria."})),
        all if from + most < all => page.header("record_cursor", &(from + most).to_string()),
        _ => page,
    }
}

fn field(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

fn analytics(org: &mut Org, request: &Request) -> Reply {
    let path = request.path().strip_prefix("/restapi/v2/bulk/workspaces/20/");
    match path.filter(|_| request.header("ZANALYTICS-ORGID") == Some("10")).unwrap_or_default() {
        "views/30/data" => {
            let config: Value = serde_json::from_str(&request.param("CONFIG").unwrap()).unwrap();
            let criteria = config["criteria"].as_str().map(|criteria| criteria.replace("\"Modified On\"", "Modified"));
            let leads = org.select(criteria.as_deref(), " and ", |text| {
                NaiveDateTime::parse_from_str(text, "'%F %T'").unwrap().and_utc()
            });
            let name = |lead: &Lead| if config["showPersonalCols"] == true { field(&lead.name) } else { String::new() };
            let line = |(id, lead): &(usize, &Lead)| {
                format!("{id},{},\"{}\"\n", name(lead), lead.modified.format("%d %b, %Y %T"))
            };
            (org.export, org.polls) =
                (format!("\u{feff}Id,Name,Modified On\n{}", leads.iter().map(line).collect::<String>()), 0);
            ok(json!({"status": "success", "data": {"jobId": "40"}}))
        }
        "exportjobs/40" => {
            org.polls += 1;
            let code = if org.polls == 1 { "1002" } else { ["1004", "1003"][usize::from(org.breaks_exports)] };
            ok(json!({"status": "success", "data": {"jobId": "40", "jobCode": code}}))
        }
        "exportjobs/40/data" if org.polls > 1 => Reply::ok(&org.export).header("Content-Type", "text/csv"),
        _ => fail(400, json!({"status": "failure", "data": {"errorCode": 7103, "errorMessage": "Not found"}})),
    }
}

fn dataiku(org: &mut Org, request: &Request) -> Reply {
    if request.path() == "/dip/publicapi/projects/" {
        return ok(json!([]));
    }
    let session = request.param("readSessionId").unwrap_or_default();
    match request.path().strip_prefix("/dip/publicapi/projects/SALES/datasets/leads/").unwrap_or_default() {
        "schema" => {
            let columns =
                [("id", "bigint"), ("name", "string"), ("modified", "date"), ("is_won", "boolean"), ("zip", "string")];
            ok(json!({"columns": columns.map(|(name, kind)| json!({"name": name, "type": kind}))}))
        }
        "data/" if request.param("format").as_deref() == Some("tsv-excel-noheader") => {
            org.export = session;
            let line = |(id, lead): (&usize, &Lead)| {
                format!("{id}\t{}\t{}\tTrue\t10001\n", field(&lead.name), lead.modified.format("%FT%T.000Z"))
            };
            Reply::ok(
                org.leads.iter().take(if org.breaks_exports { 1 } else { usize::MAX }).map(line).collect::<String>(),
            )
        }
        "finish-streaming/" if session == org.export && !org.breaks_exports => Reply::ok(""),
        "finish-streaming/" => fail(400, json!({"errorType": "IOException", "message": "Read failed"})),
        _ => fail(404, json!({"errorType": "NotFoundException", "message": "No such dataset"})),
    }
}
