//! Keeps records small in memory. Those of one root are much alike, so each is compressed against
//! the first.

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};
use spool::Record;

/// All of a usual record. More would only slow every packing.
const SAMPLE_BYTES: usize = 1024;

pub struct Packed(Box<[u8]>);

#[derive(Default)]
pub struct Packer {
    sample: Option<Box<[u8]>>,
}

impl Packer {
    pub fn pack(&mut self, record: &Record) -> Packed {
        let text = serde_json::to_vec(record).unwrap_or_default();
        let sample = self.sample.get_or_insert_with(|| text[..text.len().min(SAMPLE_BYTES)].into());
        // A copy, since shrinking the buffer would leave a hole in the heap behind every record.
        Packed(compress_prepend_size_with_dict(&text, sample).as_slice().into())
    }

    pub fn unpack(&self, packed: &Packed) -> Option<Record> {
        let text = decompress_size_prepended_with_dict(&packed.0, self.sample.as_ref()?).ok()?;
        serde_json::from_slice(&text).ok()
    }
}
