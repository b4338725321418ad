//! Records that start with a hash, and do not all fit in memory. They go to disk, and come back in waves that do fit.
//!
//! All records with one hash are in one wave.

use etl_fetch::Result;

use crate::pg::TempFile;

const BUCKETS: usize = 256;
/// So many are sorted into buckets at a time, which needs no second copy of all.
const CHUNK: usize = 1 << 18;

pub struct Waves<const N: usize> {
    file: TempFile,
    /// The bucket of each, its offset in the file, and its length.
    pieces: Vec<(usize, u64, usize)>,
    wave_of: Vec<usize>,
}

fn bucket(hash: u64) -> usize {
    (hash >> 32) as usize % BUCKETS
}

/// Takes the records.
pub struct Gathering<const N: usize> {
    records: Vec<[u64; N]>,
    room: usize,
    spilled: Option<Waves<N>>,
}

impl<const N: usize> Gathering<N> {
    /// There is `room` for so many records in memory.
    pub fn new(room: usize, expected: u64) -> Self {
        Self { records: Vec::with_capacity(room.min((expected + expected / 16) as usize)), room, spilled: None }
    }

    #[inline]
    pub fn push(&mut self, record: [u64; N]) -> Result<()> {
        self.records.push(record);
        if self.records.len() == self.room { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> Result<()> {
        let new = || Waves { file: TempFile::new(), pieces: Vec::new(), wave_of: Vec::new() };
        let Waves { file, pieces, .. } = self.spilled.get_or_insert_with(new);
        for chunk in self.records.chunks(CHUNK) {
            let mut buckets = vec![Vec::new(); BUCKETS];
            for record in chunk {
                buckets[bucket(record[0])].extend_from_slice(record.map(u64::to_ne_bytes).as_flattened());
            }
            for (bucket, bytes) in buckets.iter().enumerate() {
                pieces.push((bucket, file.len(), bytes.len()));
                file.append(bytes)?;
            }
        }
        self.records.clear();
        Ok(())
    }

    /// Gives all records if they fit. Otherwise it gives none, and the waves.
    pub fn finish(mut self) -> Result<(Vec<[u64; N]>, Option<Waves<N>>)> {
        if self.spilled.is_some() {
            self.spill()?;
        }
        self.spilled.iter_mut().for_each(|waves| waves.plan(self.room));
        Ok((self.records, self.spilled))
    }
}

impl<const N: usize> Waves<N> {
    fn plan(&mut self, room: usize) {
        let mut sizes = [0; BUCKETS];
        self.pieces.iter().for_each(|&(bucket, _, length)| sizes[bucket] += length / size_of::<[u64; N]>());
        let (mut wave, mut taken) = (0, 0);
        for size in sizes {
            if taken > 0 && taken + size > room {
                (wave, taken) = (wave + 1, 0);
            }
            taken += size;
            self.wave_of.push(wave);
        }
    }

    pub fn count(&self) -> usize {
        self.wave_of[BUCKETS - 1] + 1
    }

    #[inline]
    pub fn wave_of(&self, hash: u64) -> usize {
        self.wave_of[bucket(hash)]
    }

    /// Roughly in the order in which they came.
    pub fn each(&self, wave: usize, mut take: impl FnMut([u64; N])) -> Result<()> {
        let mut bytes = Vec::new();
        for &(_, offset, length) in self.pieces.iter().filter(|piece| self.wave_of[piece.0] == wave) {
            crate::pg::check_for_interrupts();
            bytes.resize(length, 0);
            self.file.read(offset, &mut bytes)?;
            bytes.as_chunks::<8>().0.as_chunks::<N>().0.iter().for_each(|record| take(record.map(u64::from_ne_bytes)));
        }
        Ok(())
    }
}
