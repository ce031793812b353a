//! All that is ever said on the bus: [`Call`]. None of it starts, stops or changes a unit.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use spool::source::UnitSource;
use spool::text::note;
use zbus::message::{Flags, Type};
use zbus::{Message, OwnedVariant};

use super::bus::Bus;
use super::transition::Sample;

const BUS: &str = "org.freedesktop.DBus";
const BUS_PATH: &str = "/org/freedesktop/DBus";
const PROPERTIES: &str = "org.freedesktop.DBus.Properties";
const SYSTEMD: &str = "org.freedesktop.systemd1";
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const UNIT: &str = "org.freedesktop.systemd1.Unit";
const SERVICE: &str = "org.freedesktop.systemd1.Service";

type Properties = HashMap<String, OwnedVariant>;

enum Call<'a> {
    Hello,
    AddMatch(&'a str),
    /// Without this, the manager sends no signals.
    Subscribe,
    /// A path, an interface and a property.
    Get(&'a str, &'a str, &'a str),
    /// Unlike `GetUnit`, this also works for a unit that is not loaded.
    GetAllOfUnit(&'a str),
}

impl Call<'_> {
    fn message(&self) -> zbus::Result<Message> {
        let to = |name, path, interface, member| {
            Message::method_call(path, member)
                .destination(name)
                .interface(interface)
                .with_flags(Flags::NO_AUTO_START)
        };
        match *self {
            Self::Hello => to(BUS, BUS_PATH, BUS, "Hello").build(&()),
            Self::AddMatch(rule) => to(BUS, BUS_PATH, BUS, "AddMatch").build(&rule),
            Self::Subscribe => to(SYSTEMD, MANAGER_PATH, MANAGER, "Subscribe").build(&()),
            Self::Get(path, interface, name) => {
                to(SYSTEMD, path, PROPERTIES, "Get").build(&(interface, name))
            }
            Self::GetAllOfUnit(path) => to(SYSTEMD, path, PROPERTIES, "GetAll").build(&UNIT),
        }
    }
}

pub enum Signal {
    Changed(Sample),
    /// It has gone, come or re-executed, or has reread its units.
    ManagerChanged,
}

pub struct Manager {
    bus: Bus,
    boot_id: String,
    unit: String,
    patience: Duration,
    /// The rules that the bus has been given.
    matches: Vec<String>,
    /// The manager's name on the bus, the unit's path, and the latest look.
    seen: Option<(String, String, Sample)>,
}

/// The outer error ends the connection. The inner one is for a person.
type Outcome<T> = io::Result<Result<T, String>>;

impl Manager {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        Ok(Self {
            bus: Bus::new(stream)?,
            boot_id: procfs::sys::kernel::random::boot_id().map_err(io::Error::other)?,
            unit: String::new(),
            patience: Duration::ZERO,
            matches: Vec::new(),
            seen: None,
        })
    }

    pub fn turn_to(&mut self, source: &UnitSource) {
        self.unit.clone_from(&source.unit);
        self.patience = Duration::from_secs(source.poll_timeout_seconds.into());
    }

    fn call(&mut self, call: Call) -> Outcome<Message> {
        let message = call.message().map_err(io::Error::other)?;
        Ok(match self.bus.call(&message, Instant::now() + self.patience)? {
            None => Err(format!(
                "the service manager gave no answer within {} s",
                self.patience.as_secs()
            )),
            Some(reply) if reply.message_type() == Type::Error => {
                let name = reply.header().error_name().map(|it| note(it)).unwrap_or_default();
                Err(format!(
                    "the service manager cannot be asked ({name}); see `systemctl --user status`"
                ))
            }
            Some(reply) => Ok(reply),
        })
    }

    fn get(&mut self, path: &str, interface: &str, name: &str) -> Outcome<OwnedVariant> {
        let reply = self.call(Call::Get(path, interface, name))?;
        Ok(reply.and_then(|it| it.body().deserialize().map_err(|error| error.to_string())))
    }

    fn listen_for(&mut self, rule: String) -> io::Result<()> {
        if self.matches.is_empty() {
            self.call(Call::Hello)?.map_err(io::Error::other)?;
        }
        if !self.matches.contains(&rule) {
            self.call(Call::AddMatch(&format!("type=signal,{rule}")))?.map_err(io::Error::other)?;
            self.matches.push(rule);
        }
        Ok(())
    }

    /// Listens first, so that no change after the sample goes unheard.
    pub fn look(&mut self) -> Outcome<Sample> {
        self.listen_for(format!("sender={BUS},member=NameOwnerChanged,arg0={SYSTEMD}"))?;
        self.listen_for(format!("sender={SYSTEMD},interface={MANAGER},member=Reloading"))?;
        // It refuses a second subscription. Any other trouble shows in the next call.
        let _ = self.call(Call::Subscribe)?;
        let started = match self.get(MANAGER_PATH, MANAGER, "UserspaceTimestampMonotonic")? {
            Ok(started) => u64::try_from(started).unwrap_or_default(),
            Err(why) => return Ok(Err(why)),
        };
        // An alias can be read, but the signals name the unit itself.
        let id = self
            .get(&path_of(&self.unit), UNIT, "Id")?
            .ok()
            .and_then(|it| String::try_from(it).ok());
        let path = path_of(id.as_ref().unwrap_or(&self.unit));
        self.listen_for(format!(
            "sender={SYSTEMD},path={path},member=PropertiesChanged,arg0={UNIT}"
        ))?;
        let is_oneshot = self.is_oneshot(&path)?;
        Ok(self.call(Call::GetAllOfUnit(&path))?.and_then(|reply| {
            let mut sample = Sample {
                boot_id: self.boot_id.clone(),
                manager_started_us: started,
                is_oneshot,
                ..Sample::default()
            };
            update(&mut sample, &reply.body().deserialize().map_err(|error| error.to_string())?);
            let owner = reply.header().sender().map(ToString::to_string).unwrap_or_default();
            self.seen = Some((owner, path, sample.clone()));
            Ok(sample)
        }))
    }

    /// A transient unit that has gone again has no type, and only a oneshot goes without being active.
    fn is_oneshot(&mut self, path: &str) -> io::Result<bool> {
        let kind = self.get(path, SERVICE, "Type")?.ok().and_then(|it| String::try_from(it).ok());
        Ok(kind.is_some_and(|it| it.is_empty() || it == "oneshot"))
    }

    pub fn receive(&mut self) -> io::Result<()> {
        self.bus.receive()
    }

    pub fn next_signal(&mut self) -> Option<Signal> {
        while let Some(message) = self.bus.signals.pop_front() {
            let header = message.header();
            let is = |member: &str| header.member().is_some_and(|it| it == member);
            if is("NameOwnerChanged")
                || is("Reloading") && message.body().deserialize() == Ok(false)
            {
                return Some(Signal::ManagerChanged);
            }
            let Some((owner, path, seen)) = &self.seen else { continue };
            let is_ours = header.sender().is_some_and(|it| it == owner.as_str())
                && header.path().is_some_and(|it| it == path.as_str());
            if let (true, Ok((_, changed, _))) = (
                is_ours && is("PropertiesChanged"),
                message.body().deserialize::<(String, Properties, Vec<String>)>(),
            ) && changed.contains_key("ActiveState")
            {
                let mut sample = Sample { is_live: true, is_found: true, ..seen.clone() };
                update(&mut sample, &changed);
                return Some(Signal::Changed(sample));
            }
        }
        None
    }
}

impl AsFd for Manager {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bus.as_fd()
    }
}

fn update(sample: &mut Sample, properties: &Properties) {
    let text = |name: &str| properties.get(name).and_then(|it| <&str>::try_from(it).ok()).map(note);
    let time =
        |name: &str| properties.get(name).and_then(|it| u64::try_from(it).ok()).unwrap_or_default();
    sample.state = match text("ActiveState").unwrap_or_default().as_str() {
        // It does not cease to be active for these.
        "reloading" | "refreshing" => "active".to_owned(),
        other => other.to_owned(),
    };
    sample.sub_state = text("SubState").unwrap_or_default();
    sample.is_found = text("LoadState").map_or(sample.is_found, |it| it != "not-found");
    sample.became_active_us = time("ActiveEnterTimestampMonotonic");
    sample.became_inactive_us = time("InactiveEnterTimestampMonotonic");
    sample.changed_us = time("StateChangeTimestampMonotonic");
}

/// As sd-bus spells a name in a path.
fn path_of(unit: &str) -> String {
    let spelled = unit.bytes().enumerate().map(|(index, byte)| match byte {
        b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        b'0'..=b'9' if index > 0 => char::from(byte).to_string(),
        _ => format!("_{byte:02x}"),
    });
    format!("{MANAGER_PATH}/unit/{}", String::from_iter(spelled))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_leave_its_path_or_a_match_rule() {
        assert_eq!(
            super::path_of("1a2@b-c,'/.service"),
            "/org/freedesktop/systemd1/unit/_31a2_40b_2dc_2c_27_2f_2eservice"
        );
    }
}
