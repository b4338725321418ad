//! What a run's options ask of each other and of the source, before there is a row to lay out.

use etl_fetch::names::match_key;
use etl_fetch::{Fault, Result};

use super::Table;
use crate::decode::Shape;
use crate::run::Run;
use crate::spec::{KeyMatch, Mode, OnMissing, Spec, require};

/// The mode and the names of the key. Refuses options that make no sense with them.
pub fn resolve_mode(spec: &Spec, table: Option<&Table>) -> Result<(Mode, Vec<String>)> {
    let options = &spec.options;
    let primary = || table.filter(|_| options.mode != Some(Mode::Append)).map(Table::primary_key).unwrap_or_default();
    let key = options.key.clone().unwrap_or_else(primary);
    let mode = options.mode.unwrap_or(if key.is_empty() { Mode::Append } else { Mode::Upsert });
    let is_keyed = mode != Mode::Append && !key.is_empty();
    let give_key = "Give a key, and a mode other than 'append'.";
    require(&[
        (
            is_keyed || !matches!(mode, Mode::Upsert | Mode::InsertNew),
            "this mode needs a key",
            "Give a key, or give the table a primary key.",
        ),
        (
            options.mode.is_some() || mode != Mode::Append || !spec.repeats_rows(),
            "this pipeline would add the same rows again with every run",
            "Give a key, or mode => 'replace'. If that is meant, say mode => 'append'.",
        ),
        (is_keyed || options.order_by.is_none(), "order_by needs a key to compare rows by", give_key),
        (is_keyed || options.key_match == KeyMatch::Exact, "key_match needs a key to compare rows by", give_key),
        (!key.is_empty() || !options.null_keys, "null_keys needs a key", "Give a key."),
        (is_keyed || options.delete_marker.is_none(), "delete_marker needs a key to delete by", give_key),
        (
            is_keyed || options.on_missing == OnMissing::Keep,
            "on_missing => 'delete' needs a key",
            "Give a key, or use mode => 'replace'.",
        ),
        (
            mode != Mode::ReplacePartitions || options.on_missing == OnMissing::Keep,
            "on_missing does not go with mode => 'replace_partitions'",
            "That mode removes what a partition no longer has.",
        ),
        (
            options.soft_delete.is_none()
                || is_keyed
                    && (options.delete_marker.is_some()
                        || options.on_missing == OnMissing::Delete
                        || matches!(mode, Mode::Replace | Mode::ReplacePartitions)),
            "soft_delete needs a key, and something that deletes",
            "Set delete_marker, on_missing => 'delete', or a mode that replaces.",
        ),
    ])?;
    Ok((mode, key))
}

/// Every part with rows must have the key, and the other columns that options name.
pub fn require_offered(run: &Run, shape: &Shape, key: &[String]) -> Result<()> {
    let options = &run.spec.options;
    let named = key.iter().map(|name| ("key", name)).chain(options.order_by.iter().map(|name| ("order_by", name)));
    let named = named.chain(options.partition_by.iter().map(|name| ("partition_by", name)));
    let marker = options.delete_marker.iter().map(|name| ("delete_marker", name));
    for (option, name) in named.chain(marker).filter(|(_, name)| !options.is_stamp(name) && !shape.offers.is_empty()) {
        let offer = shape.offers.iter().find(|offer| match_key(&offer.name) == match_key(name));
        // A file with no deletes needs no marker, but a name that no file has is a mistake.
        let lacking = match offer {
            Some(_) if option == "delete_marker" => continue,
            None if option == "delete_marker" && run.spec.learned.has_seen_marker => continue,
            Some(offer) => offer.lacking.clone(),
            None => vec![0],
        };
        for part in lacking {
            let has: Vec<_> = shape
                .offers
                .iter()
                .filter(|offer| offer.lacking.binary_search(&part).is_err())
                .map(|offer| offer.spelled.as_str())
                .collect();
            let error = Fault::ColumnMismatch
                .error(format!("the source has no column \"{name}\" for {option}"))
                .detail(format!("{} has: {}.", run.whose(part), etl_fetch::format::excerpt(&has.join(", "))))
                .hint(format!("Correct {option} or the source, or say where it comes from: columns => '{{\"{name}\": {{\"from\": \"...\"}}}}'."));
            run.blame(part, error)?;
        }
    }
    run.set_aside_blamed()
}
