"""Vocabularies, which map each of arud's labels to the AudioSet classes that YAMNet outputs."""

Vocabulary = dict[str, tuple[str, ...]]

SPEECH = "speech"
QUIET = "quiet"

OUTDOOR: Vocabulary = {
    "rain": ("Rain", "Raindrop", "Rain on surface"),
    "thunder": ("Thunder", "Thunderstorm"),
    "wind": ("Wind", "Rustling leaves", "Wind noise (microphone)"),
    # Not Water or Waterfall, which YAMNet also detects in rain and in microphone self-noise.
    "water": ("Stream", "Ocean", "Waves, surf", "Gurgling", "Splash, splatter", "Slosh"),
    "fire": ("Fire", "Crackle"),
    "insects": ("Insect", "Cricket", "Mosquito", "Fly, housefly", "Bee, wasp, etc."),
    "frogs": ("Frog", "Croak"),
    "birdsong": (
        *("Bird", "Bird vocalization, bird call, bird song", "Chirp, tweet", "Squawk"),
        *("Pigeon, dove", "Crow", "Owl", "Goose", "Duck"),
    ),
    "dogs": ("Dog", "Bark", "Howl", "Canidae, dogs, wolves"),
    "livestock": (
        *("Livestock, farm animals, working animals", "Chicken, rooster", "Cattle, bovinae"),
        *("Crowing, cock-a-doodle-doo", "Sheep", "Goat", "Pig", "Horse"),
    ),
    "traffic": (
        *("Motor vehicle (road)", "Car", "Car passing by", "Truck", "Bus", "Motorcycle"),
        *("Traffic noise, roadway noise", "Vehicle horn, car horn, honking"),
    ),
    "trains": ("Rail transport", "Train", "Train horn", "Train whistle"),
    "aircraft": ("Aircraft", "Helicopter", "Jet engine", "Fixed-wing aircraft, airplane"),
    "machinery": ("Engine", "Chainsaw", "Lawn mower", "Power tool", "Mechanisms", "Clock"),
    "sirens": ("Siren", "Emergency vehicle", "Civil defense siren"),
    "alarms": ("Alarm clock", "Car alarm", "Reversing beeps", "Beep, bleep", "Fire alarm"),
    "bangs": ("Gunshot, gunfire", "Fireworks", "Firecracker", "Explosion"),
    SPEECH: (
        *("Speech", "Child speech, kid speaking", "Conversation", "Narration, monologue"),
        *("Babbling", "Speech synthesizer", "Shout", "Yell", "Children shouting", "Whispering"),
        *("Chatter", "Hubbub, speech noise, speech babble", "Singing"),
    ),
    "people": (
        *("Laughter", "Crying, sobbing", "Baby cry, infant cry", "Screaming", "Cough", "Sneeze"),
        *("Walk, footsteps", "Applause", "Crowd"),
    ),
    "music": ("Music", "Musical instrument"),
    QUIET: ("Silence", "White noise", "Pink noise", "Static", "Noise"),
}

# The challenge's labels that are AudioSet class names, apart from underscores.
_AUDIOSET_LABELS = (
    "Acoustic_guitar Applause Bark Bass_drum Bus Cello Chime Clarinet Computer_keyboard Cough "
    "Cowbell Double_bass Drawer_open_or_close Electric_piano Fart Finger_snapping Fireworks Flute "
    "Glockenspiel Gong Harmonica Hi-hat Keys_jangling Knock Laughter Meow Microwave_oven "
    "Saxophone Scissors Shatter Snare_drum Squeak Tambourine Tearing Telephone Trumpet Writing"
)
# The 41 labels of DCASE 2018's task 2.
CHALLENGE: Vocabulary = {
    label: (label.replace("_", " "),) for label in _AUDIOSET_LABELS.split()
} | {
    "Burping_or_eructation": ("Burping, eructation",),
    "Gunshot_or_gunfire": ("Gunshot, gunfire",),
    "Oboe": ("Wind instrument, woodwind instrument",),  # YAMNet has no oboe
    "Violin_or_fiddle": ("Violin, fiddle",),
}
VOCABULARIES = {"outdoor": OUTDOOR, "challenge": CHALLENGE}


def build_vocabulary(labels: set[str]) -> Vocabulary:
    """Return a vocabulary of those `labels` that either built-in one has, in any letter case."""
    classes_by_label = {label.lower(): classes for label, classes in (OUTDOOR | CHALLENGE).items()}
    return {
        label: classes_by_label[label.lower()]
        for label in sorted(labels)
        if label.lower() in classes_by_label
    }
