//! Records that start with a hash, and may not all fit in memory. They come back in waves that do, and that often fit
//! the processor's cache.
//!
//! All records with one hash are in one wave, in the order in which they came.

use etl_fetch::Result;

use crate::pg::{self, TempFile};

pub const WAVES: usize = 256;

/// Records on disk, in the order in which they came.
#[derive(Default)]
pub struct Tape<const N: usize>(Option<TempFile>);

impl<const N: usize> Tape<N> {
    const BYTES: usize = size_of::<[u64; N]>();

    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |file| file.len() as usize / Self::BYTES)
    }

    /// Takes the records away.
    pub fn append(&mut self, records: &mut Vec<[u64; N]>) -> Result<()> {
        self.0.get_or_insert_with(TempFile::new).append(bytemuck::cast_slice(records.as_flattened()))?;
        records.clear();
        Ok(())
    }

    pub fn read(&self, start: usize, most: usize) -> Result<Vec<[u64; N]>> {
        pg::check_for_interrupts();
        let mut records = vec![[0; N]; most.min(self.len() - start)];
        let bytes = bytemuck::cast_slice_mut(records.as_flattened_mut());
        self.0.iter().try_for_each(|file| file.read((start * Self::BYTES) as u64, bytes))?;
        Ok(records)
    }
}

pub struct Waves<const N: usize> {
    tape: Tape<N>,
    per_piece: usize,
    /// Of each wave: where its pieces start on the tape, and the records since.
    waves: Vec<(Vec<usize>, Vec<[u64; N]>)>,
}

impl<const N: usize> Waves<N> {
    /// It keeps at most so many bytes in memory.
    pub fn new(bytes: usize) -> Self {
        let per_piece = 1 << (bytes / WAVES / Tape::<N>::BYTES).ilog2();
        Self { tape: Tape::default(), per_piece, waves: vec![Default::default(); WAVES] }
    }

    #[inline]
    pub fn push(&mut self, record: [u64; N]) -> Result<()> {
        let (pieces, records) = &mut self.waves[(record[0] >> 32) as usize % WAVES];
        records.push(record);
        if records.len() < self.per_piece {
            return Ok(());
        }
        pieces.push(self.tape.len());
        self.tape.append(records)
    }

    /// `wave` is below `WAVES`.
    pub fn each(&self, wave: usize, mut take: impl FnMut([u64; N])) -> Result<()> {
        let (pieces, last) = &self.waves[wave];
        for &start in pieces {
            self.tape.read(start, self.per_piece)?.into_iter().for_each(&mut take);
        }
        pg::check_for_interrupts();
        last.iter().copied().for_each(take);
        Ok(())
    }
}
