//! All that the broker can send to a worker or a launcher.

use crate::reread::reread_frame;
use ipc::ToWorker;

pub fn check(frame: &[u8]) {
    reread_frame::<ToWorker<ipc::codex::CodexTask>>(frame);
    reread_frame::<ToWorker<ipc::content::ContentWatch>>(frame);
    reread_frame::<ToWorker<ipc::turns::TurnWatch>>(frame);
    reread_frame::<ToWorker<ipc::files::FileWatch>>(frame);
    reread_frame::<ToWorker<ipc::files::PolledWatch>>(frame);
    reread_frame::<ToWorker<ipc::process::ProcessWatch>>(frame);
    reread_frame::<ToWorker<ipc::source::SourceTask>>(frame);
    reread_frame::<ToWorker<ipc::mail::ReceiptTask>>(frame);
    reread_frame::<ToWorker<ipc::mail::NoticeTask>>(frame);
    reread_frame::<ipc::launch::ToLauncher>(frame);
    reread_frame::<ipc::launch::Entry>(frame);
}
