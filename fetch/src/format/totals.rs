//! A row of totals below a table, which would otherwise pass for one more row.

use super::{Batch, Decoding, Emit};
use crate::value::{Profile, Spelling, Type};
use crate::{Fault, Result};

const LABELS: [&str; 10] =
    ["total", "totals", "grand total", "sum", "summe", "gesamt", "gesamtergebnis", "totaal", "totale", "total général"];

/// Runs `decode`, and refuses a table whose last row is a label such as "Total" and numbers, unless the user has said
/// how long the footer is. `function` is the SQL function that takes the format's options.
pub(super) fn refuse(
    skip_footer: Option<u32>,
    function: &str,
    how: &Decoding,
    emit: Emit,
    decode: impl FnOnce(Emit) -> Result<()>,
) -> Result<()> {
    let mut last = None;
    let mut rows = 0;
    decode(&mut |batch| {
        rows += batch.rows();
        if let Some(&line) = batch.lines.last() {
            last = label(&batch, batch.rows() - 1).map(|label| (line, label.to_owned()));
        }
        emit(batch)
    })?;
    let Some((line, label)) = last.filter(|_| skip_footer.is_none() && rows > 1) else { return Ok(()) };
    Err(Fault::Ambiguous
        .error(format!("cannot tell whether the last row of file \"{}\" is data or its total", how.name))
        .detail(format!("{} has only \"{label}\" and numbers.", how.at(line)))
        .hint(format!("Set format => {function}(skip_footer => 1) to leave it out, or skip_footer => 0 to load it.")))
}

fn label(batch: &Batch, row: usize) -> Option<&str> {
    let mut cells =
        (0..batch.columns.len()).map(|column| batch.cell(row, column)).filter(|cell| !cell.text.trim().is_empty());
    let label = cells.next()?.text.trim();
    LABELS.contains(&label.trim_end_matches(':').to_lowercase().as_str()).then_some(())?;
    let is_number = |cell| {
        let mut profile = Profile::new(&Spelling::default());
        profile.observe(cell);
        matches!(profile.narrowest(), Some(Type::Integer | Type::Numeric))
    };
    (is_number(cells.next()?) && cells.all(is_number)).then_some(label)
}
