//! How far a run is, for other connections to see in `etl.status`.

use std::cell::Cell;

use crate::pg;

/// `etl.status` names them by their numbers.
#[derive(Clone, Copy, Default)]
pub enum Step {
    #[default]
    Fetching,
    Reading,
    Writing,
    Checking,
}

#[derive(Clone, Copy, Default)]
struct Numbers {
    step: Step,
    files: i64,
    bytes: i64,
    rows: i64,
}

pub struct Progress {
    pipeline_id: i64,
    run_id: i64,
    numbers: Cell<Numbers>,
}

impl Progress {
    pub fn new(pipeline_id: Option<i64>, run_id: i64) -> Self {
        Self { pipeline_id: pipeline_id.unwrap_or(0), run_id, numbers: Cell::default() }
    }

    pub fn step(&self, step: Step) {
        // Reading counts the same bytes that fetching did.
        self.show(Numbers {
            step,
            ..if matches!(step, Step::Reading) { Numbers::default() } else { self.numbers.get() }
        });
    }

    pub fn read(&self, part: u32, bytes: usize, rows: usize) {
        let so_far = self.numbers.get();
        self.show(Numbers {
            files: i64::from(part) + 1,
            bytes: so_far.bytes + bytes as i64,
            rows: so_far.rows + rows as i64,
            ..so_far
        });
    }

    #[inline]
    pub fn read_row(&self, number: u64) {
        if number.is_multiple_of(4096) {
            self.show(Numbers { rows: number as i64, ..self.numbers.get() });
        }
    }

    /// The slots are those of `pg_stat_progress_copy` for bytes and rows, and else ones that an index build leaves alone.
    fn show(&self, numbers: Numbers) {
        self.numbers.set(numbers);
        let Numbers { step, files, bytes, rows } = numbers;
        pg::report_progress(&[
            (0, bytes),
            (2, rows),
            (7, step as i64),
            (8, files),
            (17, self.pipeline_id),
            (18, self.run_id),
            (19, MARK),
        ]);
    }
}

/// Tells our entries from those of COPY: "etl".
const MARK: i64 = 0x65_74_6c;
