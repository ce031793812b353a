//! All that a worker or a launcher can send to the broker.
#![no_main]

use codex_wake_fuzz::reread_frame;
use ipc::FromWorker;

libfuzzer_sys::fuzz_target!(|frame: &[u8]| {
    reread_frame::<FromWorker<ipc::codex::CodexReport>>(frame);
    reread_frame::<FromWorker<ipc::content::ContentReport>>(frame);
    reread_frame::<FromWorker<ipc::turns::TurnReport>>(frame);
    reread_frame::<FromWorker<ipc::files::FilesReport>>(frame);
    reread_frame::<FromWorker<ipc::files::PollReport>>(frame);
    reread_frame::<FromWorker<ipc::process::ProcessReport>>(frame);
    reread_frame::<FromWorker<ipc::source::SourceReport>>(frame);
    reread_frame::<FromWorker<ipc::source::Secrets>>(frame);
    reread_frame::<ipc::launch::Launched>(frame);
    reread_frame::<ipc::launch::Settings>(frame);
});
