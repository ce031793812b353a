use serde::Serialize;
use spool::{Predicate, SCHEMA_VERSION, SCHEMA_VERSIONS, Status, Target};

use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// Print the description as JSON
    #[arg(long)]
    json: bool,
}

const REQUIRED_FIELDS: &[&str] = &[
    "schema_version",
    "id",
    "created_at",
    "updated_at",
    "cwd",
    "target",
    "predicate",
    "prompt",
    "status",
    "attempts",
    "max_attempts",
    "ack_timeout_seconds",
    "next_attempt_at",
    "events",
];
const OPTIONAL_FIELDS: &[&str] = &[
    "context_paths",
    "evidence_paths",
    "last_error",
    "previous_status",
    "archived_at",
    "dispatch_result",
    "route_selection",
    "visibility_result",
    "revision",
    "origin",
    "idempotency",
    "holds",
    "delivery",
    "follow_up",
    "deadline",
    "goal",
    "ticks",
    "tick",
    "findings",
    "baselines",
];
const BUMP_REASONS: &[&str] = &[
    "rename_or_remove_required_fields",
    "incompatible_field_meaning_change",
    "make_optional_field_required_for_existing_records",
    "incompatible_status_or_directory_change",
    "incompatible_target_transport_change",
    "incompatible_predicate_semantics_change",
];

#[derive(Serialize)]
struct Schema {
    schema_version: u64,
    read_versions: [u64; 2],
    default_write_version: u64,
    compatibility: &'static str,
    schema_doc: &'static str,
    #[serde(flatten)]
    statuses: Statuses,
    predicate_types: &'static [&'static str],
    target_transports: &'static [&'static str],
    required_fields: &'static [&'static str],
    optional_fields: &'static [&'static str],
    schema_bump_required_for: &'static [&'static str],
}

#[derive(Serialize)]
#[serde(untagged)]
enum Statuses {
    Together {
        statuses: Vec<&'static str>,
    },
    Apart {
        active_statuses: Vec<&'static str>,
        terminal_statuses: Vec<&'static str>,
        archived_status: Status,
    },
}

pub fn run(args: &Args) -> Output {
    let names = |wanted: fn(Status) -> bool| {
        let mut names: Vec<_> =
            Status::ALL.into_iter().filter(|it| wanted(*it)).map(Status::word).collect();
        names.sort_unstable();
        names
    };
    let (active_statuses, terminal_statuses) =
        (names(Status::is_active), names(Status::is_terminal));
    let archived_status = Status::Archived;
    let schema = Schema {
        schema_version: SCHEMA_VERSION,
        read_versions: SCHEMA_VERSIONS,
        default_write_version: SCHEMA_VERSION,
        compatibility: "additive_optional_fields",
        schema_doc: "docs/formats.md",
        statuses: if args.json {
            Statuses::Apart { active_statuses, terminal_statuses, archived_status }
        } else {
            Statuses::Together {
                statuses: [active_statuses, terminal_statuses, vec![archived_status.word()]]
                    .concat(),
            }
        },
        predicate_types: &Predicate::TYPES,
        target_transports: &Target::TRANSPORTS,
        required_fields: REQUIRED_FIELDS,
        optional_fields: OPTIONAL_FIELDS,
        schema_bump_required_for: BUMP_REASONS,
    };
    Output::report(&schema, args.json)
}
