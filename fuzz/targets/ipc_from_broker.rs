//! All that the broker can send to a worker or a launcher.
#![no_main]

use codex_wake_fuzz::reread_frame;
use ipc::ToWorker;

libfuzzer_sys::fuzz_target!(|frame: &[u8]| {
    reread_frame::<ToWorker<ipc::codex::CodexTask>>(frame);
    reread_frame::<ToWorker<ipc::content::ContentWatch>>(frame);
    reread_frame::<ToWorker<ipc::turns::TurnWatch>>(frame);
    reread_frame::<ToWorker<ipc::files::FileWatch>>(frame);
    reread_frame::<ToWorker<ipc::files::PolledWatch>>(frame);
    reread_frame::<ToWorker<ipc::process::ProcessWatch>>(frame);
    reread_frame::<ToWorker<ipc::source::SourceTask>>(frame);
    reread_frame::<ipc::launch::Worker>(frame);
    reread_frame::<ipc::launch::Entry>(frame);
});
