//! Inserting rows page by page.

use pgrx::pg_sys::{self, Oid, ffi::pg_guard_ffi_boundary};

use super::Open;
use super::build::build_indexes;
use super::indexes::Indexes;
use crate::pg::spool::read_slot;
use crate::pg::versions::attributes;
use crate::pg::{Val, check_for_interrupts};

/// So many rows stay in the processor's cache until they are written.
const SLOTS: usize = 256;
const BYTES: usize = 1 << 20;
/// In a slot and in its row, besides the content.
const BYTES_PER_COLUMN: usize = 17;

pub struct DirectInsert {
    page: Page,
    /// `None` if they are built afterwards.
    indexes: Option<Indexes>,
    defaults: Vec<(usize, *mut pg_sys::ExprState)>,
    /// Whether the table has defaults to fill in, or generated or dropped columns.
    differs: bool,
    filled: usize,
    bytes: usize,
    most_bytes: usize,
    whole_row: Vec<Val<'static>>,
    open: Open,
}

/// Keeps the page that is being filled pinned, and goes round in a few buffers, as COPY does.
struct Page(pg_sys::BulkInsertState);

impl Drop for Page {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: its memory is still there, as `DirectInsert` drops that last.
            unsafe { pg_sys::FreeBulkInsertState(self.0) }
        }
    }
}

/// Null for a plain NULL. As in INSERT, a domain gets to refuse a NULL.
///
/// # Safety
/// `column` is one of `table`, which is open.
unsafe fn default_of(table: pg_sys::Relation, column: &pg_sys::FormData_pg_attribute) -> *mut pg_sys::Node {
    // SAFETY: the caller's promise.
    unsafe {
        let (default, domain) = (pg_sys::build_column_default(table, column.attnum.into()), column.atttypid);
        if !default.is_null() || !pg_sys::DomainHasConstraints(domain) {
            return default;
        }
        let mut typmod = column.atttypmod;
        let base = pg_sys::getBaseTypeAndTypmod(domain, &mut typmod);
        let null = pg_sys::makeNullConst(base, typmod, column.attcollation).cast();
        let (context, form) = (pg_sys::CoercionContext::COERCION_IMPLICIT, pg_sys::CoercionForm::COERCE_IMPLICIT_CAST);
        pg_sys::coerce_to_domain(null, base, typmod, domain, context, form, -1, false)
    }
}

impl DirectInsert {
    /// `numbers` are those of the columns that a row has values for. If `is_empty`, this transaction has locked `table`
    /// exclusively, and its indexes are built afterwards. So many `tables` share the memory.
    pub fn new(table: Oid, numbers: &[i16], is_empty: bool, tables: usize) -> Self {
        let open = Open::heap(table, numbers);
        // SAFETY: the relation is open, and the expressions live in its executor state.
        let (page, defaults, columns) = open.memory.run(|| unsafe {
            let columns = attributes((*open.relation).rd_att);
            let defaults = (0..columns.len())
                .filter(|at| !open.places.contains(at) && !columns[*at].attisdropped && columns[*at].attgenerated == 0)
                .map(|at| (at, default_of(open.relation, &columns[at])))
                .filter(|(_, default)| !default.is_null())
                .map(|(at, default)| (at, pg_sys::ExecPrepareExpr(default.cast(), open.state)));
            (Page(pg_sys::GetBulkInsertState()), defaults.collect::<Vec<_>>(), columns)
        });
        let differs = !defaults.is_empty() || columns.iter().any(|a| a.attgenerated != 0 || a.attisdropped);
        let whole_row = vec![Val::NULL; columns.len()];
        let (indexes, most_bytes) = ((!is_empty).then(|| Indexes::new(&open, tables)), BYTES.min(16 * BYTES / tables));
        Self { page, indexes, most_bytes, defaults, differs, filled: 0, bytes: 0, whole_row, open }
    }

    /// Gives the row as it will be stored.
    #[inline]
    pub fn insert<'a>(&'a mut self, row: &[Val<'a>]) -> &'a [Val<'a>] {
        if self.filled == SLOTS || self.bytes >= self.most_bytes {
            self.flush();
        }
        let (slot, open) = (self.open.slot(self.filled), &self.open);
        self.filled += 1;
        // SAFETY: the slot gets a value of the right type or NULL in each place, and copies them before the row goes.
        // What `whole_row` points to lasts for `'a`: `row`, or the slot and the scratch memory until the next flush.
        open.scratch.run(|| unsafe {
            let (values, nulls) = ((*slot).tts_values, (*slot).tts_isnull);
            let columns = attributes((*slot).tts_tupleDescriptor);
            self.bytes += BYTES_PER_COLUMN * columns.len();
            if open.places.len() < columns.len() {
                nulls.write_bytes(1, columns.len());
                self.whole_row.resize(columns.len(), Val::NULL);
            }
            for (&place, val) in open.places.iter().zip(row) {
                (*values.add(place), *nulls.add(place)) = (val.datum(), val.is_null());
                self.whole_row[place] = std::mem::transmute::<Val<'a>, Val<'static>>(*val);
                self.bytes += val.size();
            }
            for &(place, default) in &self.defaults {
                let (evaluate, context) =
                    ((*default).evalfunc.expect("prepared"), (*open.state).es_per_tuple_exprcontext);
                *values.add(place) = pg_guard_ffi_boundary(|| evaluate(default, context, nulls.add(place)));
            }
            open.complete(slot);
            let materialize = (*(*slot).tts_ops).materialize.expect("every kind of slot has it");
            pg_guard_ffi_boundary(|| materialize(slot));
            if self.differs {
                read_slot(slot, &mut self.whole_row);
                let mut columns = columns.iter();
                self.whole_row.retain(|_| columns.next().is_some_and(|column| !column.attisdropped));
            }
            &self.whole_row[..]
        })
    }

    fn flush(&mut self) {
        check_for_interrupts();
        let (open, slots) = (&self.open, &self.open.slots[..self.filled]);
        // SAFETY: those slots hold rows of the table.
        open.scratch.scratch(|| unsafe {
            let options = if self.indexes.is_some() { 0 } else { pg_sys::TABLE_INSERT_SKIP_FSM as i32 };
            let (command, start) = (pg_sys::GetCurrentCommandId(true), slots.as_ptr().cast_mut());
            pg_sys::heap_multi_insert(open.relation, start, slots.len() as i32, command, options, self.page.0);
            if let Some(indexes) = &mut self.indexes {
                slots.iter().for_each(|&slot| indexes.add(open, slot, None));
            }
            open.clear(slots.len());
        });
        (self.filled, self.bytes) = (0, 0);
    }

    /// Without this the indexes lack the rows: whoever does not call it must roll back.
    pub fn finish(mut self) {
        self.flush();
        if let Some(indexes) = self.indexes.take() {
            return indexes.finish(&self.open);
        }
        // SAFETY: the table is locked, and once it is closed its rows are visible.
        unsafe {
            let table = (*self.open.relation).rd_id;
            drop(self);
            build_indexes(table);
        }
    }
}
