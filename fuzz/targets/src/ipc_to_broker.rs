//! All that a worker or a launcher can send to the broker.

use crate::reread::reread_frame;
use ipc::FromWorker;

pub fn check(frame: &[u8]) {
    reread_frame::<FromWorker<ipc::codex::CodexReport>>(frame);
    reread_frame::<FromWorker<ipc::content::ContentReport>>(frame);
    reread_frame::<FromWorker<ipc::turns::TurnReport>>(frame);
    reread_frame::<FromWorker<ipc::files::FilesReport>>(frame);
    reread_frame::<FromWorker<ipc::files::PollReport>>(frame);
    reread_frame::<FromWorker<ipc::process::ProcessReport>>(frame);
    reread_frame::<FromWorker<ipc::source::SourceReport>>(frame);
    reread_frame::<FromWorker<ipc::source::Secrets>>(frame);
    reread_frame::<FromWorker<ipc::turns::Limited>>(frame);
    reread_frame::<FromWorker<ipc::mail::ReceiptReport>>(frame);
    reread_frame::<FromWorker<ipc::mail::NoticeReport>>(frame);
    reread_frame::<ipc::launch::Launched>(frame);
    reread_frame::<ipc::launch::Settings>(frame);
}
