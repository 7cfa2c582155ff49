// What a visitor does on the album's pages. Each function rejects if the visitor would notice a fault.

const after = ms => new Promise(resolve => setTimeout(resolve, ms));

function must(holds, fault) {
	if (!holds) throw new Error(fault);
}

async function until(holds) {
	while (!holds()) await after(50);
}

// shown waits for the page's photos, and returns how many there are.
async function shown() {
	const images = [...document.images];
	await until(() => images.every(image => image.complete));
	const broken = images.filter(image => image.naturalWidth === 0);
	must(broken.length === 0, `${broken.length} of ${images.length} photos are broken`);
	return images.length;
}

// scrollGallery moves down a screen twice a second. As in any long gallery, photos that leave the screen are dropped.
// It returns how many were dropped before they had arrived.
async function scrollGallery(screens, photos) {
	let cancelled = 0, failed = 0;
	document.body.style.height = `${screens + 1}00vh`;
	for (let screen = 0; screen < screens; screen++) {
		for (const image of [...document.images]) {
			cancelled += !image.complete;
			image.onerror = null;
			image.removeAttribute("src");
			image.remove();
		}
		document.body.style.paddingTop = `${screen}00vh`;
		scrollTo(0, screen * innerHeight);
		for (let i = 0; i < photos; i++) {
			const image = document.body.appendChild(new Image(32, 32));
			image.onerror = () => failed++;
			image.src = `/photo/${screen * photos + i}?slow`;
		}
		await after(500);
	}
	await shown();
	must(failed === 0, `${failed} photos failed while scrolling`);
	return cancelled;
}

const live = {events: 0, echoes: [], fault: ""};

// openStreams opens an event stream and a WebSocket, which must last as long as the page.
async function openStreams() {
	const source = new EventSource("/events");
	source.onerror = () => live.fault ||= "the event stream was cut";
	source.onmessage = event => {
		if (Number(event.data) !== live.events++) live.fault ||= `event ${event.data} is out of order`;
	};
	live.socket = new WebSocket(`wss://${location.host}/echo`);
	live.socket.onclose = event => live.fault ||= `the WebSocket closed with ${event.code}`;
	live.socket.onmessage = event => live.echoes.push(event.data);
	await until(() => live.fault || live.socket.readyState === WebSocket.OPEN);
	await useStreams();
}

async function useStreams() {
	const events = live.events, said = `hello ${Math.random()}`;
	live.socket.send(said);
	await until(() => live.fault || (live.events > events && live.echoes.includes(said)));
	must(!live.fault, live.fault);
}

const film = Object.assign(document.createElement("video"), {muted: true, preload: "auto"});

async function playTo(second) {
	await film.play();
	await until(() => film.error || film.currentTime >= second);
	must(!film.error, `the film failed: ${film.error?.message}`);
	film.pause();
}

async function startFilm() {
	document.body.append(film);
	film.src = "/film.webm";
	await playTo(2);
}

// resumeFilm plays on, and then across the end of what the browser read ahead.
async function resumeFilm() {
	await playTo(film.currentTime + 2);
	const end = film.buffered.end(0);
	must(end < film.duration - 10, "the whole film was read ahead, so the pause held nothing back");
	film.currentTime = end - 1;
	await playTo(end + 4);
}
