from splitrange.extraction.emgan_plus import EmganPlus


class Mimic(EmganPlus):
    pass
